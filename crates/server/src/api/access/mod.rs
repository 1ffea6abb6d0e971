//! The ACLs that each request needs. A request can have a handler only if it implements [`Authorized`].

mod cluster;
mod groups;
mod records;
mod share;
mod tools;
mod topics;
mod transactions;

use ::cluster::security::Guard;
pub use tools::{sees_settings, shown};
use wire::{ErrorCode, Request};

pub trait Authorized: Request {
    /// The request can let its sender act as a node, so it is checked even where there are no ACLs.
    const IS_PRIVILEGED: bool = false;

    /// Decides on the request, and removes from it the items that the sender is denied.
    fn authorize(&mut self, guard: &Guard, version: i16) -> Authorization<Self::Response>;
}

pub enum Authorization<R> {
    Pass,
    /// The handler checks the ACLs itself, because only the handler knows which resources it touches.
    LeaveToHandler,
    /// The rest of the request is handled, and then the response is completed or filtered.
    Amend(Amendment<R>),
    Refuse(R),
    /// The sender may not act as a node, and its connection is closed.
    NoPeer,
}

pub type Amendment<R> = Box<dyn FnOnce(&mut R, &Guard) + Send>;
type Verdict = Result<(), ErrorCode>;

fn why() -> Option<String> {
    Some("no ACL allows this".into())
}

fn amend<R>(amendment: impl FnOnce(&mut R, &Guard) + Send + 'static) -> Authorization<R> {
    Authorization::Amend(Box::new(amendment))
}

fn unless<R>(verdict: Verdict, refuse: impl FnOnce(ErrorCode) -> R) -> Authorization<R> {
    verdict.map_or_else(|code| Authorization::Refuse(refuse(code)), |()| Authorization::Pass)
}

/// Takes out the items that are refused, and returns an answer for each.
fn sift<T, A>(
    items: &mut Vec<T>,
    judge: impl Fn(&T) -> Verdict,
    refuse: impl Fn(T, ErrorCode) -> A,
) -> Vec<A> {
    let mut codes = Vec::new();
    let refused =
        Vec::from_iter(items.extract_if(.., |it| judge(it).map_err(|code| codes.push(code)).is_err()));
    refused.into_iter().zip(codes).map(|(item, code)| refuse(item, code)).collect()
}

fn adding<R: 'static, A: Send + 'static>(
    answers: Vec<A>,
    place: fn(&mut R) -> &mut Vec<A>,
) -> Authorization<R> {
    if answers.is_empty() {
        Authorization::Pass
    } else {
        amend(move |response, _| place(response).extend(answers))
    }
}

/// Implements [`Authorized`] for requests that are allowed or denied as a whole, with one error code.
macro_rules! whole {
    (|$request:ident, $guard:ident| $($kind:ty => $verdict:expr $(, $message:ident)?;)*) => {$(
        impl Authorized for $kind {
            fn authorize(&mut self, $guard: &Guard, _: i16) -> Authorization<Self::Response> {
                let $request = &*self;
                super::unless($verdict, |code| {
                    let mut response = Self::Response::default();
                    response.error_code = code;
                    $(response.$message = super::why();)?
                    response
                })
            }
        }
    )*};
}

use whole;

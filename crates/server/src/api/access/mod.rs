//! What each request needs to be allowed. A request cannot have a handler without a screen.

mod cluster;
mod groups;
mod records;
mod tools;
mod topics;
mod transactions;

use ::cluster::security::Guard;
pub use tools::{sees_settings, shown};
use wire::{ErrorCode, Request};

pub trait Screened: Request {
    /// It can let its sender act as a node, so it is screened even where there are no ACLs.
    const IS_PRIVILEGED: bool = false;

    /// Takes out of the request what its sender may not ask.
    fn screen(&mut self, guard: &Guard, version: i16) -> Screen<Self::Response>;
}

pub enum Screen<R> {
    Pass,
    /// The handler asks a guard itself, since only it knows all the resources that it touches.
    LeaveToHandler,
    /// What is left is handled, and then the response is completed or filtered.
    Amend(Amendment<R>),
    Refuse(R),
    /// The connection is closed.
    NoPeer,
}

pub type Amendment<R> = Box<dyn FnOnce(&mut R, &Guard) + Send>;
type Verdict = Result<(), ErrorCode>;

fn why() -> Option<String> {
    Some("no ACL allows this".into())
}

fn amend<R>(amendment: impl FnOnce(&mut R, &Guard) + Send + 'static) -> Screen<R> {
    Screen::Amend(Box::new(amendment))
}

fn unless<R>(verdict: Verdict, refuse: impl FnOnce(ErrorCode) -> R) -> Screen<R> {
    verdict.map_or_else(|code| Screen::Refuse(refuse(code)), |()| Screen::Pass)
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

fn adding<R: 'static, A: Send + 'static>(answers: Vec<A>, place: fn(&mut R) -> &mut Vec<A>) -> Screen<R> {
    if answers.is_empty() { Screen::Pass } else { amend(move |response, _| place(response).extend(answers)) }
}

/// For requests that one verdict decides, and whose responses have one error code.
macro_rules! whole {
    (|$request:ident, $guard:ident| $($kind:ty => $verdict:expr $(, $message:ident)?;)*) => {$(
        impl Screened for $kind {
            fn screen(&mut self, $guard: &Guard, _: i16) -> Screen<Self::Response> {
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

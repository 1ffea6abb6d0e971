//! Spares a task from polling all that it waits for whenever one of those things happens.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use futures_util::task::AtomicWaker;

struct Flag {
    is_woken: AtomicBool,
    task: AtomicWaker,
}

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.is_woken.store(true, Ordering::SeqCst);
        self.task.wake();
    }
}

/// Awaits `future`, but polls it only after it has been woken itself. `FuturesUnordered` would do the same, but with a
/// single future it has the task polled twice.
pub async fn only_when_woken<F: Future>(mut future: Pin<&mut F>) -> F::Output {
    let flag = Arc::new(Flag { is_woken: true.into(), task: AtomicWaker::new() });
    let waker = Waker::from(flag.clone());
    poll_fn(|context| {
        flag.task.register(context.waker());
        match flag.is_woken.swap(false, Ordering::SeqCst) {
            true => future.as_mut().poll(&mut Context::from_waker(&waker)),
            false => Poll::Pending,
        }
    })
    .await
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::pin::pin;

    use super::*;

    #[tokio::test]
    async fn a_future_is_polled_at_first_and_then_only_for_its_own_wakes() {
        let (sender, mut receiver) = tokio::sync::oneshot::channel();
        let polls = Cell::new(0);
        let counted = pin!(poll_fn(|context| {
            polls.set(polls.get() + 1);
            Pin::new(&mut receiver).poll(context)
        }));
        let busy = async {
            for _ in 0..10 {
                tokio::task::yield_now().await;
            }
            sender.send("paid").unwrap();
        };
        assert_eq!(tokio::join!(only_when_woken(counted), busy).0, Ok("paid"));
        assert_eq!(polls.get(), 2);
    }
}

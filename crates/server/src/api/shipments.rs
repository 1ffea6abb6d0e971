//! Splits a request's changes into pieces that the controller can decide between two heartbeats.

use cluster::metadata::PIECE_BYTES;
use wire::peer::Change;
use wire::{ApiError, ErrorCode, to_bytes};

const MAX_CHANGES: usize = 10_000;

/// Returns an error for each change that is not sent, and the other changes in order, split into shipments.
pub fn pack(
    changes: impl Iterator<Item = Result<Change, ApiError>>,
) -> (Vec<Result<(), ApiError>>, Vec<Vec<Change>>) {
    let (mut shipments, mut room) = (Vec::<Vec<Change>>::new(), 0);
    let mut add = |change: Change| {
        let bytes = to_bytes(&change, 0).len();
        if bytes > PIECE_BYTES {
            let why =
                format!("one change may take at most {PIECE_BYTES} bytes, not {bytes}; make it in steps");
            return Err(ErrorCode::POLICY_VIOLATION.because(why));
        }
        match shipments.last_mut() {
            Some(last) if bytes <= room && last.len() < MAX_CHANGES => last.push(change),
            _ => {
                shipments.push(vec![change]);
                room = PIECE_BYTES;
            }
        }
        room -= bytes;
        Ok(())
    };
    (changes.map(|it| it.and_then(&mut add)).collect(), shipments)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changes_keep_their_order_and_no_shipment_is_too_large() {
        let of_size = |bytes: usize| {
            let to = Some(vec![wire::NodeId(1); bytes / 4]);
            Ok(Change::Reassign(wire::peer::MoveOrder { to, ..Default::default() }))
        };
        let (sent, shipments) = pack([600_000, 2_000_000, 300_000, 300_000].map(of_size).into_iter());
        assert_eq!(Vec::from_iter(sent.iter().map(Result::is_ok)), [true, false, true, true]);
        assert_eq!(Vec::from_iter(shipments.iter().map(Vec::len)), [2, 1]);
        let (_, shipments) = pack((0..=MAX_CHANGES).map(|_| of_size(1)));
        assert_eq!(Vec::from_iter(shipments.iter().map(Vec::len)), [MAX_CHANGES, 1]);
    }
}

//! The latest offset of each key, in a fixed amount of memory.

use std::hash::{DefaultHasher, Hasher};

use wire::Offset;

/// Two halves of a key's hash, then its offset plus one. All zero is free.
type Slot = [u64; 3];

/// Keys are known by 128 bits of a salted hash, so two collide neither by chance nor by design.
pub struct KeyMap {
    slots: Vec<Slot>,
    /// How many more keys it takes. Searches stay short because a fifth of the slots stay free.
    room: usize,
    hashers: [DefaultHasher; 2],
}

impl KeyMap {
    /// Takes no more memory than `most_keys` need, and always has room for one.
    pub fn new(max_bytes: usize, most_keys: usize, salt: [u8; 16]) -> Self {
        let count = (max_bytes / size_of::<Slot>()).min(most_keys.saturating_mul(2)).max(2);
        let hashers = [0, 1].map(|half| {
            let mut hasher = DefaultHasher::new();
            hasher.write(&salt);
            hasher.write_u64(half);
            hasher
        });
        Self { slots: vec![[0; 3]; count], room: count * 4 / 5, hashers }
    }

    /// Offsets must come in rising order. False if the key is new and there is no room.
    pub fn insert(&mut self, key: &[u8], offset: Offset) -> bool {
        let ([high, low], place) = self.find(key);
        if self.slots[place][2] == 0 {
            let Some(room) = self.room.checked_sub(1) else { return false };
            self.room = room;
        }
        self.slots[place] = [high, low, offset.0.cast_unsigned() + 1];
        true
    }

    pub fn get(&self, key: &[u8]) -> Option<Offset> {
        Some(Offset(self.slots[self.find(key).1][2].checked_sub(1)?.cast_signed()))
    }

    /// The key's hash, and the slot that has it or is free for it.
    fn find(&self, key: &[u8]) -> ([u64; 2], usize) {
        let hash = self.hashers.clone().map(|mut hasher| {
            hasher.write(key);
            hasher.finish()
        });
        let mut place = (hash[0] % self.slots.len() as u64) as usize;
        while self.slots[place][2] != 0 && self.slots[place][..2] != hash {
            place = (place + 1) % self.slots.len();
        }
        (hash, place)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_map_refuses_new_keys_and_still_updates_its_own() {
        let (mut map, key) = (KeyMap::new(2400, usize::MAX, [7; 16]), i64::to_be_bytes);
        assert_eq!((0..1000).take_while(|&number| map.insert(&key(number), Offset(number))).count(), 80);
        assert!(map.insert(&key(0), Offset(99)));
        assert_eq!([0, 79, 80].map(|it| map.get(&key(it))), [Some(Offset(99)), Some(Offset(79)), None]);
    }
}

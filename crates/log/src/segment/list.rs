//! A log's segments, shared between the writer and its views.

use std::ops::Index;
use std::sync::Arc;

use wire::Offset;

use super::Segment;
use crate::directory::Name;

/// In order and contiguous. Only the last segment, the active one, grows or can be empty.
///
/// A clone costs the same for any number of segments. A change copies what a view still holds, so an append copies
/// the description of the active segment alone.
#[derive(Clone, Default)]
pub struct Segments {
    sealed: Arc<Vec<Arc<Segment>>>,
    active: Option<Arc<Segment>>,
}

impl Segments {
    pub fn len(&self) -> usize {
        self.sealed.len() + usize::from(self.active.is_some())
    }

    pub fn sealed(&self) -> &[Arc<Segment>] {
        &self.sealed
    }

    pub fn active(&self) -> Option<&Segment> {
        self.active.as_deref()
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Arc<Segment>> {
        self.starting_at(0)
    }

    pub fn starting_at(&self, place: usize) -> impl DoubleEndedIterator<Item = &Arc<Segment>> {
        let sealed = self.sealed.get(place..).unwrap_or_default();
        sealed.iter().chain(self.active.iter().filter(move |_| place <= self.sealed.len()))
    }

    /// How many segments at the front pass `test`. None after them may.
    pub fn partition_point(&self, test: impl Fn(&Segment) -> bool) -> usize {
        match self.active() {
            Some(active) if test(active) => self.len(),
            _ => self.sealed.partition_point(|segment| test(segment)),
        }
    }

    /// The place of the segment that holds `offset`, which must not be below the first.
    pub fn place_of(&self, offset: Offset) -> usize {
        self.partition_point(|segment| segment.base <= offset) - 1
    }

    pub fn place_named(&self, name: Name) -> Option<usize> {
        let place = self.partition_point(|segment| segment.name() < name);
        (place < self.len() && self[place].name() == name).then_some(place)
    }

    pub fn get_mut(&mut self, place: usize) -> &mut Segment {
        match &mut self.active {
            Some(active) if place == self.sealed.len() => Arc::make_mut(active),
            _ => Arc::make_mut(&mut Arc::make_mut(&mut self.sealed)[place]),
        }
    }

    pub fn active_mut(&mut self) -> Option<&mut Segment> {
        self.active.as_mut().map(Arc::make_mut)
    }

    /// Adds or removes segments. Whichever is then last is the active one.
    pub fn edit<T>(&mut self, change: impl FnOnce(&mut Vec<Arc<Segment>>) -> T) -> T {
        let all = Arc::make_mut(&mut self.sealed);
        all.extend(self.active.take());
        let outcome = change(all);
        self.active = all.pop();
        outcome
    }
}

impl Index<usize> for Segments {
    type Output = Segment;

    fn index(&self, place: usize) -> &Segment {
        match self.active() {
            Some(active) if place == self.sealed.len() => active,
            _ => &self.sealed[place],
        }
    }
}

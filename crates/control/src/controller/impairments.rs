//! Marks the brokers that are slow or silent, and clears the mark after a probation. `election` acts on the marks.
//!
//! Invariant: the brokers that are marked as slow are all in one zone, and in none if a broker elsewhere is silent or
//! has a full disk. So the quick rules never use up more of the redundancy than the loss of one rack would.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cluster::metadata::{Broker, BrokerState, Event, Image, Impairment, Record};
use wire::NodeId;

use super::diagnosis::{Diagnosis, Testimony, Zone, zone_of};
use super::{Controller, Draft};

/// The first probation, in stall limits. Each relapse doubles it, up to the longest.
const FIRST_PROBATION: u32 = 5;
const LONGEST_PROBATION: u32 = 300;
/// After this many stall limits without trouble, a broker's relapses are forgotten.
const MEMORY: u32 = 1500;

/// What is to become of one broker.
struct Ruling {
    broker: Arc<Broker>,
    impairment: Impairment,
    why: String,
    /// Something counts against the broker now, and not only its past.
    is_accused: bool,
}

impl Controller {
    /// Why this controller should let another take over, if it should.
    pub fn unfitness(&self, image: &Image, now: Instant) -> Option<String> {
        let me = self.config.node_id;
        match image.impairment_of(me) {
            impairment if impairment.gives_up_leading() => Some(format!("its broker is {impairment}")),
            _ => self.testimony(image, now).slow_controller(me),
        }
    }

    pub(super) fn update_impairments(&mut self, draft: &mut Draft, now: Instant) {
        let image = draft.image().clone();
        if image.cluster.format < 2 {
            return;
        }
        let testimony = self.testimony(&image, now);
        let active = image.brokers.values().filter(|broker| broker.state == BrokerState::Active);
        let mut rulings = Vec::from_iter(
            active.filter_map(|broker| self.rule_on(broker, testimony.diagnose(broker.id), now)),
        );
        let full = image.brokers.keys().filter(|&&id| testimony.has_full_disk(id));
        confine(&image, &mut rulings, &Vec::from_iter(full.map(|&id| zone_of(&image, id))));

        let mut changed = Vec::new();
        for ruling in &rulings {
            if ruling.impairment != ruling.broker.impairment {
                self.mark(draft, ruling, now);
                changed.push((ruling.broker.id, ruling.impairment));
            }
        }
        // A probation begins only once the broker is up, and nothing counts against it.
        let accused =
            rulings.iter().filter(|it| it.is_accused && it.impairment.is_some()).map(|it| &it.broker);
        let away =
            image.brokers.values().filter(|it| it.state != BrokerState::Active && it.impairment.is_some());
        accused.chain(away).for_each(|broker| self.sessions.of(broker).troubled_at = Some(now));
        for (id, impairment) in changed {
            for partition in draft.image().partitions_on(id) {
                self.change(draft, partition, &format!("broker {id} is {impairment}"), |_| ());
            }
        }
    }

    /// Retries the handovers that slow leaders had to call off.
    pub(super) fn revisit_impairments(&self, draft: &mut Draft) {
        for broker in draft.image().brokers.clone().values().filter(|it| it.impairment.gives_up_leading()) {
            self.hand_over_from(draft, broker.id, &format!("broker {} is {}", broker.id, broker.impairment));
        }
    }

    fn testimony<'a>(&'a self, image: &'a Image, now: Instant) -> Testimony<'a> {
        let active = || image.brokers.values().filter(|broker| broker.state == BrokerState::Active);
        let heard = active().filter(|broker| self.sessions.was_heard_within(broker.id, self.freshness()));
        let silences = active().map(|broker| (broker.id, self.sessions.silence(broker, now)));
        Testimony {
            image,
            rules: self.config.stall,
            complaints: BTreeMap::from_iter(
                heard.map(|broker| (broker.id, self.sessions.complaints_of(broker))),
            ),
            overdue: silences.filter(|&(_, silence)| silence >= self.config.longest_silence()).collect(),
        }
    }

    /// `None` for a broker that is well, and stays so.
    fn rule_on(&self, broker: &Arc<Broker>, diagnosis: Option<Diagnosis>, now: Instant) -> Option<Ruling> {
        let ruling =
            |impairment, why, is_accused| Ruling { broker: broker.clone(), impairment, why, is_accused };
        // A silent broker that answers again can take part in handovers.
        let standing = broker.impairment.min(Impairment::Slow);
        let probation = self.probation(broker.times_impaired);
        let ruling = match diagnosis {
            Some(found) => ruling(standing.and(found.impairment), found.evidence.join(", and "), true),
            None if broker.impairment == Impairment::Silent => {
                ruling(standing, "it answers again, and is on probation".into(), false)
            }
            None if standing.is_some() && now < self.troubled_at(broker) + probation => {
                ruling(standing, String::new(), false)
            }
            None => ruling(
                Impairment::None,
                format!("it has kept pace for {:.1} s", probation.as_secs_f64()),
                false,
            ),
        };
        (ruling.impairment.is_some() || broker.impairment.is_some()).then_some(ruling)
    }

    fn probation(&self, times_impaired: u16) -> Duration {
        let doublings = times_impaired.saturating_sub(1).min(16);
        self.config.stall.limit * (FIRST_PROBATION << doublings).min(LONGEST_PROBATION)
    }

    /// A new controller cannot know when the trouble ended, so it begins the probation again.
    fn troubled_at(&self, broker: &Broker) -> Instant {
        self.sessions.get(broker).and_then(|session| session.troubled_at).unwrap_or(self.began_at)
    }

    fn mark(&mut self, draft: &mut Draft, ruling: &Ruling, now: Instant) {
        let Ruling { broker, impairment, why, .. } = ruling;
        let mut next = Broker { impairment: *impairment, ..Broker::clone(broker) };
        if !broker.impairment.is_some() {
            let is_relapse = now < self.troubled_at(broker) + self.config.stall.limit * MEMORY;
            next.times_impaired = if is_relapse { broker.times_impaired.saturating_add(1) } else { 1 };
        }
        if broker.impairment.gives_up_leading() && !impairment.is_some() {
            // The broker needs a moment to rejoin the ISRs, and then gets its partitions back.
            self.next_rebalance = self.next_rebalance.min(now + self.config.session_timeout * 2);
        }
        *self.impairments_found.entry(*impairment).or_default() += 1;
        draft.write(Record::Broker(Arc::new(next)));
        let text = format!("broker {} is {impairment}: {why}", broker.id);
        draft.explain(Event::of_node(Event::SLOW, broker.id, text));
    }
}

/// Clears the marks that break the invariant. If slow brokers are in several zones, the zone of a broker that is accused
/// now keeps its marks, or else the zone that was marked before.
fn confine(image: &Image, rulings: &mut [Ruling], full: &[Zone]) {
    let zone = |id: NodeId| zone_of(image, id);
    let silent = rulings.iter().filter(|it| it.impairment == Impairment::Silent).map(|it| zone(it.broker.id));
    let mut taken = Vec::from_iter(silent.chain(full.iter().copied()));
    if taken.is_empty() {
        let marked = rulings.iter().filter(|it| it.impairment.is_some());
        let worst = marked.max_by_key(|it| (it.is_accused, it.broker.impairment.is_some(), it.impairment));
        taken.extend(worst.map(|it| zone(it.broker.id)));
    }
    for ruling in
        rulings.iter_mut().filter(|it| it.impairment.is_some() && it.impairment != Impairment::Silent)
    {
        if taken.iter().any(|&other| other != zone(ruling.broker.id)) {
            ruling.impairment = Impairment::None;
            ruling.why = "it is needed, because another broker is in worse trouble".into();
        }
    }
}

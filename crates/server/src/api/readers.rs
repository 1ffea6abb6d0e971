//! Adds to each loss receipt the groups that had read the lost records.

use std::time::Duration;

use cluster::metadata::{Image, OFFSETS_TOPIC};
use tokio::time::sleep;
use wire::ApiError;
use wire::peer::Note;

use super::Broker;

const RETRY: Duration = Duration::from_millis(500);

impl Broker {
    /// Checks as soon as a loss appears, because a group's next offset commit overwrites the evidence.
    pub async fn name_readers_of_lost_records(&self) -> ! {
        let (mut images, mut known) = (self.replicas.images(), None);
        loop {
            let image = images.borrow_and_update().clone();
            let wanted = (!image.losses.is_empty()).then(|| {
                let shards = image
                    .topics_by_name
                    .get(OFFSETS_TOPIC)
                    .into_iter()
                    .flat_map(|it| image.partitions_of(it.id));
                let led = shards.filter(|(_, it)| it.leader == Some(self.config.node_id));
                let losses = image.losses.iter().map(|(key, it)| (*key, it.from));
                (Vec::from_iter(led.map(|(id, it)| (id, it.leader_epoch))), Vec::from_iter(losses))
            });
            if wanted.is_some() && wanted != known && self.name_readers(&image).await.is_err() {
                sleep(RETRY).await;
                continue;
            }
            known = wanted;
            images.changed().await.expect("the replicas outlive their broker");
        }
    }

    async fn name_readers(&self, image: &Image) -> Result<(), ApiError> {
        let losses = image.losses.values().map(|it| (image.topics[&it.partition.topic].clone(), it.clone()));
        let losses = std::sync::Arc::new(Vec::from_iter(losses));
        let found = self.groups.collect(move |groups, _| {
            let readers = losses.iter().map(|(topic, loss)| (loss.clone(), groups.readers_of(topic, loss)));
            readers
                .filter(|(loss, readers)| readers.iter().any(|(id, _)| !loss.groups.contains_key(id)))
                .collect()
        });
        for (loss, readers) in found.await? {
            let (partition, lost_in) = (loss.partition, Some(loss.leader_epoch));
            self.replicas.note(Note {
                partition,
                lost_in,
                groups: readers.into_iter().collect(),
                ..Note::default()
            });
        }
        Ok(())
    }
}

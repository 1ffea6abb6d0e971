//! Lets `kafka-metadata-quorum add-controller` find out who this controller is.
//!
//! That tool reads Kafka's `meta.properties` from the metadata directory. The file exists only while the node
//! is an observer, because Kafka would take a directory with that file for its own.

use std::io;

use control::quorum::Quorum;
use log::{KAFKA_FILE, OWN_KAFKA_FILE};

use super::Setup;

pub async fn keep_card(setup: &Setup, quorum: &Quorum) -> ! {
    let (node, store, disk) = (setup.config.node_id, quorum.store(), &setup.platform.disk);
    let (path, mut applied, mut shown) = (setup.config.metadata_dir.join(KAFKA_FILE), quorum.applied(), None);
    loop {
        let changed =
            applied.wait_for(|it| it.image.version > 0 && Some(it.is_observer(node, store)) != shown);
        let Ok((observes, cluster)) =
            changed.await.map(|it| (it.is_observer(node, store), it.image.cluster_id()))
        else {
            match std::future::pending::<std::convert::Infallible>().await {}
        };
        shown = Some(observes);
        let outcome = if observes {
            tracing::info!(
                "controller {node} observes the quorum without a vote; its directory id is {store}"
            );
            let card = format!(
                "{OWN_KAFKA_FILE}\nversion=1\ncluster.id={cluster}\nnode.id={node}\ndirectory.id={store}\n"
            );
            disk.write_atomically(&path, card.as_bytes()).await
        } else {
            disk.remove_file(&path).await
        };
        if let Some(error) = outcome.err().filter(|it| it.kind() != io::ErrorKind::NotFound) {
            tracing::warn!("cannot update {}: {error}", path.display());
        }
    }
}

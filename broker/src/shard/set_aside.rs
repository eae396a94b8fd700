//! Removes records that followers have set aside, once their topic's retention has passed.

use ringmill_core::PartitionId;

use super::Shard;

impl Shard {
    pub(super) async fn remove_set_aside(&self) {
        let (image, settings) = (self.image(), self.live_settings());
        let Some(now_ms) = self.runtime.expiry_clock_ms() else { return };
        let is_expired = |id: PartitionId, at_ms: i64| match image.topic_by_id(id.topic) {
            Some(topic) => (settings.topic(&topic.configs).log.retention_ms)
                .is_some_and(|retention_ms| now_ms.saturating_sub(at_ms) > retention_ms),
            None => image.was_deleted(id.topic),
        };
        for (_, dir) in self.node.dirs.online() {
            let removal =
                ringmill_storage::remove_quarantined(self.runtime.disk(), &dir.path, is_expired);
            if let Err(error) = removal.await {
                tracing::warn!("{error}");
            }
        }
    }
}

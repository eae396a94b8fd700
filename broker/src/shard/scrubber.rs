//! Starts a shard's scrubbers, one for each log directory.

use std::rc::Rc;

use ringmill_core::runtime::Priority;

use super::Shard;

impl Shard {
    pub(super) fn start_scrubbers(self: &Rc<Self>) {
        let Some(config) = self.node.settings.scrub_config(self.node.limits.shards) else { return };
        for store in self.replicas().stores.all() {
            let shard = self.clone();
            self.runtime.spawn(Priority::Background, async move {
                // All logs are open by then. The settings are set anew with each image.
                let node_id = shard.node.settings.node_id;
                shard.settings.until(|_| shard.image_ref().active_epoch(node_id).is_some()).await;
                store.scrub(config).await
            });
        }
    }
}

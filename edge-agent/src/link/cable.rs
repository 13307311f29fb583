//! Lets a program that runs an agent in its own process cut that agent's link, to show what happens then.

use tokio::sync::watch;

/// Clones are the same cable.
#[derive(Clone, Default)]
pub struct Cable(watch::Sender<bool>);

impl Cable {
    pub fn set_cut(&self, is_cut: bool) {
        self.0.send_replace(is_cut);
    }

    pub(super) async fn until(&self, is_cut: bool) {
        // The sender lives in `self`.
        let _ = self.0.subscribe().wait_for(|now| *now == is_cut).await;
    }
}

//! The work on one image: find it, or fetch and compile it, and try again after a failure.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use skerry_protocol::keys::Signers;
use skerry_protocol::parcel::{Form, Parcel, Want};
use skerry_protocol::pod::Image;
use skerry_protocol::status::Cause;
use skerry_protocol::{Backoff, Digest};
use skerry_sandbox::{LoadError, Program, Target};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::shelf::{Shelf, UnpackError};
use super::{Code, ImageState, Workshop};
use crate::compiler::{self, CompileError};
use crate::task::{Complaint, blocking};

const RETRY_PULL: Backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(300));
/// A compiler that ran out of memory may fare better on a quieter device, and each try is costly.
const RETRY_COMPILE: Backoff =
    Backoff::new(Duration::from_secs(600), Duration::from_secs(6 * 3600));
/// A device that has just booted gives the link this long to come up, before it compiles by itself.
const WAIT_FOR_LINK: Duration = Duration::from_secs(5);
/// After so long without a link, a device stops waiting for the code that it has asked for.
const WAIT_FOR_CODE: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("{0}")]
    Pull(String),
    #[error("what arrived does not match its digest")]
    Damaged,
    #[error("cannot store it on the node: {0}")]
    Disk(#[from] io::Error),
    #[error(transparent)]
    Compile(#[from] CompileError),
    #[error(transparent)]
    Load(#[from] LoadError),
}

impl From<UnpackError> for Failure {
    fn from(error: UnpackError) -> Self {
        match error {
            UnpackError::Damaged => Self::Damaged,
            UnpackError::Disk(error) => Self::Disk(error),
        }
    }
}

pub(super) struct Job {
    workshop: Arc<Workshop>,
    image: Image,
    /// Other versions of the image, the latest first.
    bases: Vec<Digest>,
    state: watch::Sender<ImageState>,
    /// The controller has answered a request for code, one way or the other.
    asked_for_code: bool,
}

impl Job {
    pub(super) fn new(
        workshop: Arc<Workshop>,
        image: Image,
        bases: Vec<Digest>,
        state: watch::Sender<ImageState>,
    ) -> Self {
        Self { workshop, image, bases, state, asked_for_code: false }
    }

    pub(super) async fn run(mut self) {
        let (mut pulls, mut compiles) = (RETRY_PULL, RETRY_COMPILE);
        let mut complaint = Complaint::default();
        loop {
            let failure = match self.prepare().await {
                Ok(program) => {
                    self.show(ImageState::Ready(Code(Arc::new(program))));
                    return self.on_shelf(Shelf::tidy).await;
                }
                Err(failure) => failure,
            };
            let by_disk =
                matches!(failure, Failure::Disk(_) | Failure::Compile(CompileError::Disk(_)));
            let is_pull = by_disk || matches!(failure, Failure::Pull(_) | Failure::Damaged);
            let (reason, verb) =
                if is_pull { ("ErrImagePull", "pull") } else { ("CreateContainerError", "run") };
            let message = format!("cannot {verb} the image {:?}: {failure}", self.image.name);
            complaint.raise(message.replace(char::is_control, " "));
            self.show(ImageState::Failed { cause: Cause::new(reason, message), by_disk });

            let uplink = &self.workshop.uplink;
            match failure {
                Failure::Compile(CompileError::BadImage(_)) | Failure::Load(LoadError::Link(_)) => {
                    return;
                }
                _ if is_pull => drop(timeout(pulls.wait(), uplink.next_session()).await),
                _ if self.workshop.asks_for_code && !self.asked_for_code => {
                    let controller = async {
                        while !uplink.compiles() {
                            uplink.next_session().await;
                        }
                    };
                    let _ = timeout(compiles.wait(), controller).await;
                }
                _ => sleep(compiles.wait()).await,
            }
        }
    }

    fn show(&self, state: ImageState) {
        if self.state.send_replace(state) != *self.state.borrow() {
            self.workshop.changed.notify_one();
        }
    }

    /// A failure stays on show through the next try, until that gets somewhere.
    fn show_unless_failed(&self, state: ImageState) {
        if !matches!(*self.state.borrow(), ImageState::Failed { .. }) {
            self.show(state);
        }
    }

    async fn on_shelf<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Shelf, Digest) -> T + Send + 'static,
    ) -> T {
        let (workshop, image) = (self.workshop.clone(), self.image.digest);
        blocking(move || work(&workshop.shelf, image)).await
    }

    async fn load(&self, code: PathBuf) -> Result<Program, LoadError> {
        let sandbox = self.workshop.sandbox.clone();
        blocking(move || sandbox.load(&code)).await
    }

    async fn prepare(&mut self) -> Result<Program, Failure> {
        let _under_way = self.workshop.under_way.mark(self.image.digest);
        if let Some(code) = self.on_shelf(Shelf::code).await {
            match self.load(code).await {
                Err(LoadError::Unusable(why)) => tracing::info!("compiling an image again: {why}"),
                loaded => return Ok(loaded?),
            }
        }
        // The Wasm is fetched even where the controller compiles: it is the base of the next
        // delta, and lets an upgraded agent start its pods with no link.
        if !self.on_shelf(Shelf::holds).await {
            self.show_unless_failed(ImageState::Pulling("waiting for the controller".into()));
            self.pull_wasm().await?;
        }
        self.show_unless_failed(ImageState::Compiling);
        if self.workshop.asks_for_code {
            let _ = timeout(WAIT_FOR_LINK, self.workshop.uplink.online()).await;
        }
        if self.workshop.asks_for_code && self.workshop.uplink.compiles() {
            let pulled = tokio::select! {
                pulled = self.pull_code() => Some(pulled),
                () = self.workshop.uplink.offline_for(WAIT_FOR_CODE) => None,
            };
            self.asked_for_code |= pulled.is_some();
            match pulled {
                Some(Ok(program)) => return Ok(program),
                Some(Err(failure @ (Failure::Disk(_) | Failure::Load(LoadError::Link(_))))) => {
                    return Err(failure);
                }
                Some(Err(why)) => tracing::info!("no code from the controller: {why}"),
                None => {}
            }
            self.show_unless_failed(ImageState::Compiling);
        }
        self.compile().await
    }

    async fn compile(&self) -> Result<Program, Failure> {
        let (Workshop { shelf, compile_memory, .. }, began) = (&*self.workshop, Instant::now());
        let out = self.on_shelf(Shelf::scratch).await?;
        let (wasm, layout) =
            (shelf.wasm(self.image.digest), self.workshop.sandbox.target().layout());
        compiler::compile(&wasm, out.path(), None, layout, *compile_memory).await?;
        let code = self.on_shelf(|shelf, image| shelf.keep_code(image, out)).await?;
        tracing::info!("compiled the image {:?} in {:.1?}", self.image.name, began.elapsed());
        Ok(self.load(code).await?)
    }

    async fn pull_wasm(&mut self) -> Result<(), Failure> {
        if let Some(file) = self.workshop.borrow(&self.image, self.image.digest).await? {
            return Ok(self.on_shelf(|shelf, image| shelf.keep_wasm(image, file)).await?);
        }
        let bases = self.bases.clone();
        let held = move |shelf: &Shelf, _| bases.into_iter().find(|base| shelf.holds(*base));
        let mut base = self.on_shelf(held).await;
        loop {
            let outcome = async {
                let parcel = self.fetch(Form::Wasm { base }).await?;
                let (size, form) =
                    (size(parcel.size), parcel.base.map_or("whole", |_| "as a delta"));
                let file =
                    self.on_shelf(move |shelf, image| shelf.unpack(image, &parcel, image)).await?;
                self.on_shelf(|shelf, image| shelf.keep_wasm(image, file)).await?;
                tracing::info!("pulled the image {:?} {form}: {size}", self.image.name);
                Ok(())
            };
            match outcome.await {
                Err(Failure::Damaged) if base.is_some() => self.bases.clear(),
                Err(Failure::Pull(_)) if base.is_some() => {}
                outcome => return outcome,
            }
            base = None;
        }
    }

    async fn pull_code(&self) -> Result<Program, Failure> {
        let engine = self.workshop.sandbox.fingerprint();
        let form =
            Form::Code { target: Target::host().triple().to_owned(), engine: engine.clone() };
        let Workshop { uplink, peers, .. } = &*self.workshop;
        let content_of = |parcel: &Parcel| {
            sealed_code(parcel, &uplink.signers(), self.image.digest, &engine)
                .ok_or_else(|| Failure::Pull("its seal is not for this image and engine".into()))
        };
        let mut lent = None;
        if peers.are_listed() {
            let want = Want { image: self.image.digest, form: form.clone() };
            let content = content_of(&uplink.offer(&want).await.map_err(Failure::Pull)?)?;
            lent = self.workshop.borrow(&self.image, content).await?;
        }
        let file = match lent {
            Some(file) => file,
            None => {
                let parcel = self.fetch(form).await?;
                let content = content_of(&parcel)?;
                self.on_shelf(move |shelf, image| shelf.unpack(image, &parcel, content)).await?
            }
        };
        let code = self.on_shelf(|shelf, image| shelf.keep_code(image, file)).await?;
        let program = self.load(code).await?;
        tracing::info!("the controller compiled the image {:?}", self.image.name);
        Ok(program)
    }

    async fn fetch(&self, form: Form) -> Result<Parcel, Failure> {
        let (want, show) =
            (Want { image: self.image.digest, form }, |it| self.show(ImageState::Pulling(it)));
        self.workshop.fetch(&self.workshop.shelf, want, show).await
    }
}

/// The digest of the code in a parcel, if the controller vouches that it is this image for this engine.
pub(super) fn sealed_code(
    parcel: &Parcel,
    key: &impl Signers,
    image: Digest,
    engine: &str,
) -> Option<Digest> {
    let seal = parcel.seal.as_ref()?.verify(key).ok()?;
    (seal.image == image && seal.engine == engine).then_some(seal.code)
}

pub(crate) fn size(bytes: u64) -> String {
    match bytes as f64 / 1024.0 {
        ..1.0 => format!("{bytes} B"),
        kibibytes @ ..1024.0 => format!("{kibibytes:.1} KiB"),
        kibibytes @ ..1_048_576.0 => format!("{:.1} MiB", kibibytes / 1024.0),
        kibibytes => format!("{:.1} GiB", kibibytes / 1_048_576.0),
    }
}

#[cfg(test)]
mod tests {
    use skerry_protocol::keys::SigningKey;
    use skerry_protocol::parcel::CodeSeal;

    use super::*;

    #[test]
    fn code_needs_the_controllers_seal_for_this_image_and_engine() {
        let [controller, other] = [1, 2].map(|seed| SigningKey::from_seed(&[seed; 32]).unwrap());
        let (image, code) = (Digest::of(b"image"), Digest::of(b"code"));
        let accepted = |seal: Option<(&SigningKey, Digest, &str)>| {
            let seal = seal.map(|(key, image, engine)| {
                key.sign(&CodeSeal { image, engine: engine.into(), code })
            });
            let parcel = Parcel { digest: code, size: 1, base: None, seal };
            sealed_code(&parcel, &controller.verifying(), image, "engine")
        };
        assert_eq!(accepted(Some((&controller, image, "engine"))), Some(code));
        assert_eq!(accepted(Some((&other, image, "engine"))), None);
        assert_eq!(accepted(Some((&controller, code, "engine"))), None);
        assert_eq!(accepted(Some((&controller, image, "engine2"))), None);
        assert_eq!(accepted(None), None);
    }
}

//! Follows an order to upgrade, up to the switch. Nothing here stops a pod.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use skerry_protocol::parcel::{Form, Want};
use skerry_protocol::pod::RestartPolicy;
use skerry_protocol::status::Phase;
use skerry_protocol::upkeep::{Step, Upgrade, architecture_of};
use skerry_sandbox::Layout;
use tokio::process::Command;
use tokio::time::{sleep, timeout};

use super::stock::Stock;
use super::{Attempt, CHECKED, Launch, Role, Stamp, own_program, trial};
use crate::board::Board;
use crate::data_dir::digest_of;
use crate::images::{Engine, Failure, Shelf, Workshop, size};
use crate::link::Dispatch;
use crate::machine;
use crate::task::blocking;

/// For a program to name its engine, from a cold card.
const CHECK_WITHIN: Duration = Duration::from_secs(120);
const LASTING_RUN: Duration = Duration::from_secs(60);
/// The link, or a pod that goes with its image, can spoil a try.
const COMPILE_TRIES: u32 = 3;
const LOOK_AGAIN: Duration = Duration::from_secs(1);

pub(crate) struct Upgrader {
    stock: Stock,
    workshop: Arc<Workshop>,
    board: Arc<Board>,
    dispatch: Arc<Dispatch>,
}

impl Upgrader {
    /// It has told how the last upgrade went before the link's first report.
    pub(crate) async fn new(
        data_dir: &Path,
        launch: Option<&Launch>,
        (workshop, board, dispatch): (Arc<Workshop>, Arc<Board>, Arc<Dispatch>),
    ) -> Self {
        let (stock, own) = (Stock::new(data_dir), Stock::new(data_dir));
        let record = blocking(move || own.record()).await;
        dispatch.step.send_replace(match (launch, record.trying) {
            (Some(Launch::OnTrial(attempt)), _) => Some((attempt.order.id, Step::Trying)),
            (_, Some(id)) => Some((
                id,
                Step::Failed("its trial failed, and the disk takes no record of why".into()),
            )),
            _ => record.outcome.map(|(id, failure)| (id, failure.map_or(Step::Done, Step::Failed))),
        });
        Self { stock, workshop, board, dispatch }
    }

    pub(crate) async fn run(self, launch: Option<Launch>) {
        match launch {
            Some(Launch::OnTrial(attempt)) => {
                trial::run(&attempt, &self.board, &self.workshop.uplink).await
            }
            Some(Launch::Settled(installed, switch)) => {
                let stock = self.stock.clone();
                let lasted = async {
                    sleep(LASTING_RUN).await;
                    blocking(move || stock.forget_starts()).await;
                };
                let upgraded =
                    async { drop(switch.send(self.next_attempt(installed).await).await) };
                tokio::join!(lasted, upgraded);
            }
            None => {}
        }
        std::future::pending().await
    }

    async fn next_attempt(&self, installed: Stamp) -> Attempt {
        let stock = self.stock.clone();
        // A download that a reboot has cut goes on if it is ordered again.
        blocking(move || stock.tidy(installed, |name| name.ends_with(".part"))).await;
        self.workshop.drop_other_code().await;
        let (mut orders, mut last) =
            (self.dispatch.order.subscribe(), self.dispatch.step.borrow().clone());
        loop {
            let is_new = |order: &Upgrade| last.as_ref().is_none_or(|(id, _)| *id != order.id);
            let order = orders.wait_for(|(order, _)| order.as_ref().is_some_and(is_new)).await;
            let Some(order) = order.ok().and_then(|it| it.0) else {
                return std::future::pending().await;
            };
            let outcome = tokio::select! {
                outcome = Box::pin(self.prepare(installed, order)) => Some(outcome),
                () = async { drop(orders.wait_for(|(now, _)| *now != Some(order)).await) } => None,
            };
            let failure = match outcome {
                Some(Ok(Some(attempt))) => return attempt,
                Some(outcome) => outcome.err(),
                None => {
                    self.dispatch.step.send_replace(last.clone());
                    continue;
                }
            };
            failure
                .iter()
                .for_each(|why| tracing::warn!("the upgrade is refused: {}", why.escape_debug()));
            last = Some((order.id, failure.clone().map_or(Step::Done, Step::Failed)));
            self.dispatch.step.send_replace(last.clone());
            let stock = self.stock.clone();
            blocking(move || {
                stock.tidy(installed, |_| false);
                // Without the record, a restart only has it find the same again.
                let _ = stock.change(|record| record.outcome = Some((order.id, failure)));
            })
            .await;
        }
    }

    /// `None` if this is that program already.
    async fn prepare(&self, installed: Stamp, order: Upgrade) -> Result<Option<Attempt>, String> {
        let show = |step| drop(self.dispatch.step.send_replace(Some((order.id, step))));
        show(Step::Fetching);
        let own = blocking(|| digest_of(&own_program())).await.ok();
        if own == Some(order.agent) {
            return Ok(None);
        }
        let stock = self.stock.clone();
        let is_here = blocking(move || {
            stock.tidy(installed, |name| name.starts_with(&order.agent.hex()));
            stock.holds(order.agent)
        });
        if !is_here.await {
            let fetched = match self.fetch(order, own).await {
                Err(Failure::Damaged) => self.fetch(order, None).await,
                fetched => fetched,
            };
            fetched.map_err(|why| format!("it cannot be fetched: {why}"))?;
        }
        let engine = self.check(order).await?;
        show(Step::Compiling);
        let (mut compiled, mut failures) = (BTreeSet::new(), 0);
        // Pods come and go meanwhile, so all of this is looked at again up to the last moment.
        loop {
            let snapshot = self.board.snapshot();
            let running = || {
                snapshot
                    .pods
                    .iter()
                    .filter(|(_, it)| matches!(it.phase, Phase::Pending | Phase::Running))
            };
            let mut images =
                running().flat_map(|(pod, _)| &pod.spec.containers).map(|it| &it.image);
            let trying = Some((order.id, Step::Trying));
            if let Some(image) = images.find(|image| !compiled.contains(&image.digest)) {
                let Err(why) = self.workshop.compile_ahead(&engine, image.digest).await else {
                    compiled.insert(image.digest);
                    continue;
                };
                failures += 1;
                if failures == COMPILE_TRIES {
                    return Err(format!("it cannot compile the image {:?}: {why}", image.name));
                }
            } else if snapshot.is_starting
                || snapshot.closed.is_some()
                || running().any(|(pod, it)| {
                    pod.spec.restart == RestartPolicy::Never && it.phase == Phase::Running
                })
            {
                show(Step::Waiting);
            } else if *self.dispatch.order.borrow() == (Some(order), trying)
                && self.workshop.uplink.is_online()
            {
                let lasting = running()
                    .filter(|(pod, it)| it.ready && pod.spec.restart == RestartPolicy::Always);
                return Ok(Some(Attempt {
                    order,
                    pods: lasting.map(|(pod, _)| pod.record.uid).collect(),
                }));
            } else {
                show(Step::Trying);
            }
            sleep(LOOK_AGAIN).await;
        }
    }

    async fn fetch(
        &self,
        order: Upgrade,
        base: Option<skerry_protocol::Digest>,
    ) -> Result<(), Failure> {
        let (stock, shelf) = (self.stock.clone(), Arc::new(Shelf::new(self.stock.dir.clone(), "")));
        let want = Want { image: order.agent, form: Form::Agent { base } };
        let parcel = self.workshop.fetch(&shelf, want, drop).await?;
        let form = parcel.base.map_or("whole", |_| "as a delta");
        tracing::info!("fetched the new agent {form}: {}", size(parcel.size));
        blocking(move || {
            let file = shelf.unpack_against(order.agent, &parcel, order.agent, &own_program())?;
            Ok(stock.keep(order.agent, file)?)
        })
        .await
    }

    /// Has it read the device's settings, and say what code it runs.
    async fn check(&self, order: Upgrade) -> Result<Engine, String> {
        let (program, path) = (self.stock.program(order.agent), self.stock.program(order.agent));
        let found =
            blocking(move || std::fs::read(path).map(|bytes| architecture_of(&bytes))).await;
        match found.map_err(|error| error.to_string())?.map_err(|error| error.to_string())? {
            found if found == machine::architecture() => {}
            found => {
                return Err(format!(
                    "it is for {found}, and the device is {}",
                    machine::architecture()
                ));
            }
        }
        let mut command = Command::from(Role::Check.command(&program));
        let output =
            timeout(CHECK_WITHIN, command.stdin(Stdio::null()).kill_on_drop(true).output()).await;
        let output = output.map_err(|_| "it hangs when it is started")?;
        let output =
            output.map_err(|error| format!("it cannot be run from the data directory: {error}"))?;
        let [said, complained] =
            [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
        match said.lines().next().map(|line| Vec::from_iter(line.splitn(3, ' '))).as_deref() {
            Some([CHECKED, layout, fingerprint]) if output.status.success() => {
                let layout = if *layout == "compact" { Layout::Compact } else { Layout::Fast };
                Ok(Engine { program, fingerprint: (*fingerprint).to_owned(), layout })
            }
            _ => {
                let last =
                    complained.lines().find(|line| !line.contains(" INFO ")).unwrap_or_default();
                Err(format!(
                    "it is damaged, or no agent that takes upgrades ({}) {last:.200}",
                    output.status
                ))
            }
        }
    }
}

//! A device: power, a card, downloads, a compiler and containers, around the real agent's decisions.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::time::Duration;

use skerry_agent::simulation::{Agent, Effect, Input, Member, Rows, Sight};
use skerry_protocol::{ConnectionId, Digest, NodeName, PodUid, Up};

use crate::broker::{Broker, End, Packet, Wire};
use crate::env::{Env, brief_up};
use crate::faults::Crash;
use crate::oracle::{Checked, Oracle};
use crate::users::{BROKEN_IMAGE, digest};

pub(crate) fn node_name(number: usize) -> NodeName {
    End::Device(number).to_string().parse().unwrap()
}

pub(crate) fn number_of(node: &str) -> usize {
    node[1..].parse().unwrap()
}

pub(crate) struct Device {
    number: usize,
    member: Member,
    card: Rows,
    /// The images that are compiled and on the card.
    shelf: BTreeSet<Digest>,
    process: Option<Process>,
    /// While there is no process.
    boot_at: Duration,
    /// No write ends before this.
    pub card_stalls_until: Duration,
    /// It takes effect at the next commit.
    pub doomed: Option<Crash>,
    pub lan_cut_until: Duration,
    /// Nobody leaves a hold in place once the world has healed.
    is_healed: bool,
}

struct Process {
    agent: Agent,
    booted: Duration,
    connection: Option<ConnectionId>,
    /// What is under way, and when its next step ends.
    chores: BTreeMap<Subject, (Duration, Chore)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Subject {
    Card,
    Image(Digest),
    Pod(PodUid),
}

enum Chore {
    Write(Rows),
    Look(Digest),
    Download { image: Digest, seconds_left: u8 },
    Compile(Digest),
    Start(PodUid),
    Exit(PodUid, i32),
}

impl Device {
    pub(crate) fn new(number: usize, member: Member, boot_at: Duration) -> Self {
        Self {
            number,
            member,
            card: Rows::new(),
            shelf: BTreeSet::new(),
            process: None,
            boot_at,
            card_stalls_until: Duration::ZERO,
            doomed: None,
            lan_cut_until: Duration::ZERO,
            is_healed: false,
        }
    }

    pub(crate) fn agent(&self) -> Option<&Agent> {
        self.process.as_ref().map(|process| &process.agent)
    }

    pub(crate) fn look(&mut self, look: impl Fn(Ipv4Addr) -> Sight) {
        if let Some(process) = &mut self.process {
            process.agent.look(look);
        }
    }

    pub(crate) fn hold(&mut self, is_held: bool, env: &Env) {
        if let Some(process) = &mut self.process {
            env.trace(End::Device(self.number), if is_held { "is held" } else { "is released" });
            process.agent.handle(Input::Hold(is_held), env.now - process.booted);
        }
    }

    /// It has power, its card takes writes, and it has the image.
    pub(crate) fn could_start(&self, image: &str, now: Duration) -> bool {
        let is_writing = self.process.as_ref().map(|it| it.chores.contains_key(&Subject::Card));
        let is_stalled = self.card_stalls_until > now;
        is_writing.is_some_and(|is_writing| !(is_writing && is_stalled))
            && self.shelf.contains(&digest(image))
    }

    fn end(&self) -> End {
        End::Device(self.number)
    }

    pub(crate) fn wire(&mut self, env: &Env, id: ConnectionId, wire: Wire) {
        let Some(process) = self.process.as_mut().filter(|it| it.connection == Some(id)) else {
            return;
        };
        let input = match wire {
            Wire::Connected => Input::Connected(id),
            Wire::Packet(packet) => Input::Frame(packet.frame),
            Wire::Lost => {
                process.connection = None;
                Input::Disconnected
            }
        };
        process.agent.handle(input, env.now - process.booted);
    }

    pub(crate) fn deadline(&self) -> Option<Duration> {
        let Some(process) = &self.process else { return Some(self.boot_at) };
        let chores = process.chores.values().map(|(at, _)| *at);
        chores.chain(process.agent.deadline().map(|uptime| process.booted + uptime)).min()
    }

    pub(crate) fn step(
        &mut self,
        env: &mut Env,
        broker: &mut Broker,
        oracle: &mut Oracle,
    ) -> Checked {
        let Some(process) = &mut self.process else {
            env.trace(self.end(), "boots");
            let agent = Agent::boot(&self.member, &self.card, env.rng.u64(..));
            self.process =
                Some(Process { agent, booted: env.now, connection: None, chores: BTreeMap::new() });
            self.release_if_healed(env);
            return Ok(());
        };
        let due = process.chores.extract_if(.., |_, (at, _)| *at <= env.now).next();
        if let Some((subject, (_, chore))) = due {
            return self.finish(subject, chore, env, broker, oracle);
        }
        for effect in process.agent.poll(env.now - process.booted) {
            self.begin(effect, env, broker, oracle)?;
        }
        Ok(())
    }

    fn begin(
        &mut self,
        effect: Effect,
        env: &mut Env,
        broker: &mut Broker,
        oracle: &mut Oracle,
    ) -> Checked {
        let me = self.end();
        let Some(Process { connection, chores, booted, .. }) = &mut self.process else {
            return Ok(());
        };
        // The hourly roll call of an outside broker is answered, and is no sign of unrest.
        if !matches!(effect, Effect::Publish { message: Some(Up::Renew { .. } | Up::Present), .. })
        {
            env.stir(me, effect.summary());
        }
        match effect {
            Effect::Connect => *connection = Some(broker.dial(env, me)),
            Effect::HangUp => {
                env.trace(me, "is refused, and hangs up");
                *connection = None;
                broker.sever(env, me, env.now, env.now);
            }
            Effect::Publish { frames, message } => {
                match &message {
                    Some(message) => env.trace(me, brief_up(message)),
                    None => env.trace(me, "shakes hands"),
                }
                let Some(connection) = *connection else { return Ok(()) };
                for frame in frames {
                    let packet = Packet { from: me, connection, frame };
                    broker.publish(env, packet, End::Controller, None);
                }
            }
            Effect::Write(rows) => {
                let wait = if env.chance(5) { 100..3_000 } else { 2..40 };
                let at = env.in_millis(wait).max(self.card_stalls_until);
                chores.insert(Subject::Card, (at, Chore::Write(rows)));
            }
            Effect::Prepare(image) => {
                chores.insert(Subject::Image(image), (env.in_millis(1..60), Chore::Look(image)));
            }
            Effect::Abandon(image) => drop(chores.remove(&Subject::Image(image))),
            Effect::Start(pod) => {
                oracle.starts(env, self.number, pod)?;
                chores.insert(Subject::Pod(pod), (env.in_millis(1..300), Chore::Start(pod)));
            }
            Effect::Stop { pod, by } => {
                oracle.told_to_stop(env, self.number, pod)?;
                // Many a program takes its whole grace period.
                let wait = env.pick(&[1..500, 60_000..60_001]);
                let at = env.in_millis(wait).min(*booted + by);
                let sooner = match chores.get(&Subject::Pod(pod)) {
                    Some((earlier, Chore::Exit(..))) => at.min(*earlier),
                    _ => at,
                };
                chores.insert(Subject::Pod(pod), (sooner, Chore::Exit(pod, 137)));
            }
        }
        Ok(())
    }

    fn finish(
        &mut self,
        subject: Subject,
        chore: Chore,
        env: &mut Env,
        broker: &mut Broker,
        oracle: &mut Oracle,
    ) -> Checked {
        let me = self.end();
        let is_online = self.agent().is_some_and(Agent::is_online)
            && broker.reaches(env, me)
            && broker.reaches(env, End::Controller);
        let (input, next) = match chore {
            Chore::Write(rows) => {
                let crash = self.doomed.take();
                if crash != Some(Crash::BeforeCommit) {
                    oracle.persisted(env, self.number, &self.member.read(&rows))?;
                    self.card = rows;
                }
                if crash.is_some() {
                    self.cut_power(env, broker, oracle);
                }
                (Some(Input::Written), None)
            }
            Chore::Look(image) if self.shelf.contains(&image) => (Some(Input::Ready(image)), None),
            Chore::Look(image) => {
                let seconds_left = env.pick(&[1, 2, 5, 25]);
                (Some(Input::Absent(image)), Some((0..1, Chore::Download { image, seconds_left })))
            }
            Chore::Download { image, seconds_left: 0 } => {
                (None, Some((100..6_000, Chore::Compile(image))))
            }
            Chore::Download { image, seconds_left } => {
                let seconds_left = seconds_left - u8::from(is_online);
                (None, Some((900..1_100, Chore::Download { image, seconds_left })))
            }
            Chore::Compile(image) if image == digest(BROKEN_IMAGE) => (None, None),
            Chore::Compile(image) => {
                env.trace(me, format_args!("has compiled {image}"));
                self.shelf.insert(image);
                (Some(Input::Ready(image)), None)
            }
            Chore::Start(pod) => {
                let end = oracle.runs_once(pod).then_some((500..40_000, Chore::Exit(pod, 0)));
                let end = end.or(oracle.crashes(pod).then_some((100..4_000, Chore::Exit(pod, 1))));
                (Some(Input::Started(pod)), end)
            }
            Chore::Exit(pod, code) => {
                oracle.ended(env, self.number, pod);
                (Some(Input::Exited(pod, code)), None)
            }
        };
        let Some(process) = &mut self.process else { return Ok(()) };
        if let Some((wait, chore)) = next {
            process.chores.insert(subject, (env.in_millis(wait), chore));
        }
        if let Some(input) = input {
            process.agent.handle(input, env.now - process.booted);
        }
        Ok(())
    }

    /// The broker finds out at once if only the agent was killed, and otherwise by the keep-alive.
    pub(crate) fn cut_power(&mut self, env: &mut Env, broker: &mut Broker, oracle: &mut Oracle) {
        if self.process.take().is_none() {
            return;
        }
        let pause = env.pick(&[100..3_000, 3_000..30_000, 30_000..200_000]);
        self.boot_at = env.in_millis(pause);
        env.trace(self.end(), format_args!("loses power until {:?}", self.boot_at));
        oracle.lost_power(self.number);
        let noticed = env.pick(&[1..100, 12_000..38_000]);
        let will_at = env.in_millis(noticed);
        broker.sever(env, self.end(), will_at, env.now);
    }

    pub(crate) fn heal(&mut self, env: &Env) {
        (self.doomed, self.boot_at, self.card_stalls_until) = (None, env.now, Duration::ZERO);
        (self.lan_cut_until, self.is_healed) = (Duration::ZERO, true);
        self.hold(false, env);
    }

    fn release_if_healed(&mut self, env: &Env) {
        if self.is_healed && self.member.read(&self.card).is_held {
            self.hold(false, env);
        }
    }
}

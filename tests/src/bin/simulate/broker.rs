//! The broker and the networks that lead to it. It sees frames only, as the real one does.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::time::Duration;

use skerry_protocol::{ConnectionId, Frame};

use crate::env::{Env, Event, seconds};

/// TCP rides out a cut that is shorter than the keep-alive.
const KEEP_ALIVE: Duration = seconds(25);
/// Frames that are remembered for replays.
const HISTORY: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum End {
    Controller,
    Device(usize),
}

impl fmt::Display for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Controller => f.write_str("controller"),
            Self::Device(number) => write!(f, "n{number}"),
        }
    }
}

#[derive(Debug)]
pub(crate) enum Wire {
    Connected,
    /// The connection has ended, or could not be made.
    Lost,
    Packet(Packet),
}

#[derive(Debug, Clone)]
pub(crate) struct Packet {
    pub from: End,
    /// The sender's.
    pub connection: ConnectionId,
    pub frame: Frame,
}

/// Each is the percentage of messages that it befalls.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Weather {
    pub loss: u8,
    pub repeats: u8,
    /// They are held back, and so overtaken.
    pub strays: u8,
    /// They are held back, and so is all that follows them.
    pub stalls: u8,
}

#[derive(Default)]
struct Port {
    connection: Option<ConnectionId>,
    cut_until: Duration,
}

#[derive(Default)]
pub(crate) struct Broker {
    pub weather: Weather,
    ports: BTreeMap<End, Port>,
    /// When the last message from one end to another arrives. The next does not overtake it.
    arrivals: BTreeMap<(End, End), Duration>,
    down_until: Duration,
    history: VecDeque<(End, Packet)>,
    connections: u64,
}

impl Broker {
    fn port(&mut self, end: End) -> &mut Port {
        self.ports.entry(end).or_default()
    }

    pub(crate) fn reaches(&self, env: &Env, end: End) -> bool {
        let is_clear = |port: &Port| port.connection.is_some() && port.cut_until <= env.now;
        self.ports.get(&end).is_some_and(is_clear)
    }

    pub(crate) fn dial(&mut self, env: &mut Env, end: End) -> ConnectionId {
        self.connections += 1;
        let id = ConnectionId(self.connections);
        if env.now < self.down_until.max(self.port(end).cut_until) {
            // It is refused at once, or times out.
            let wait = env.pick(&[5..100, 19_000..20_000]);
            let at = env.in_millis(wait);
            env.schedule(at, Event::Wire(end, id, Wire::Lost));
        } else {
            self.port(end).connection = Some(id);
            env.schedule(env.now, Event::Wire(end, id, Wire::Connected));
        }
        id
    }

    /// `from` has sent it on `connection`, and `to` gets it if it holds `subscribed`, or any.
    pub(crate) fn publish(
        &mut self,
        env: &mut Env,
        packet: Packet,
        to: End,
        subscribed: Option<ConnectionId>,
    ) {
        let holds = |port: &Port, id| port.connection == Some(id);
        if holds(self.port(packet.from), packet.connection)
            && subscribed.is_none_or(|id| holds(self.port(to), id))
        {
            self.forward(env, packet, to);
        }
    }

    /// From the controller to every device.
    pub(crate) fn broadcast(&mut self, env: &mut Env, packet: &Packet) {
        for to in self.devices() {
            self.publish(env, packet.clone(), to, None);
        }
    }

    fn devices(&self) -> Vec<End> {
        self.ports.keys().copied().filter(|end| *end != End::Controller).collect()
    }

    fn forward(&mut self, env: &mut Env, packet: Packet, to: End) {
        let Some(id) = self.port(to).connection else { return };
        if self.history.len() == HISTORY {
            self.history.pop_front();
        }
        self.history.push_back((to, packet.clone()));
        let (Weather { loss, repeats, strays, stalls }, from) = (self.weather, packet.from);
        if env.chance(loss) {
            return env.trace("broker", format_args!("drops a frame from {from} to {to}"));
        }
        if env.chance(repeats) {
            let at = env.in_millis(1..10_000);
            env.schedule(at, Event::Wire(to, id, Wire::Packet(packet.clone())));
        }
        let at = if env.chance(strays) {
            env.trace("broker", format_args!("holds back a frame from {from} to {to}"));
            let wait = env.pick(&[100..2_000, 2_000..40_000]);
            env.in_millis(wait)
        } else {
            let latency = if env.chance(stalls) { 200..6_000 } else { 1..80 };
            let cut_until = self.port(from).cut_until.max(self.port(to).cut_until);
            let last = self.arrivals.entry((from, to)).or_default();
            *last = env.in_millis(latency).max(cut_until).max(*last);
            *last
        };
        env.schedule(at, Event::Wire(to, id, Wire::Packet(packet)));
    }

    /// Also what a broker does that wrongly takes a connection for dead.
    pub(crate) fn will(&mut self, env: &mut Env, from: End, connection: ConnectionId) {
        env.trace("broker", format_args!("fires the will of {from}, connection {}", connection.0));
        let audience = if from == End::Controller { self.devices() } else { vec![End::Controller] };
        for to in audience {
            self.forward(env, Packet { from, connection, frame: Frame::Gone }, to);
        }
    }

    pub(crate) fn false_will(&mut self, env: &mut Env, end: End) {
        if let Some(connection) = self.port(end).connection {
            self.will(env, end, connection);
        }
    }

    /// Sends a frame of the past again, to whatever connection its receiver has now.
    pub(crate) fn replay(&mut self, env: &mut Env) {
        if !self.history.is_empty() {
            let (to, packet) = self.history[env.rng.usize(..self.history.len())].clone();
            self.forward(env, packet, to);
        }
    }

    /// Ends a connection. The broker and the client each find out in their own time.
    pub(crate) fn sever(&mut self, env: &mut Env, end: End, will_at: Duration, lost_at: Duration) {
        if let Some(id) = self.port(end).connection.take() {
            env.schedule(will_at, Event::Will(end, id));
            env.schedule(lost_at, Event::Wire(end, id, Wire::Lost));
        }
    }

    pub(crate) fn cut(&mut self, env: &mut Env, end: End, until: Duration) {
        if until < env.now + KEEP_ALIVE {
            let port = self.port(end);
            port.cut_until = port.cut_until.max(until);
            return;
        }
        let (will_at, lost_at) = (env.in_millis(12_000..38_000), env.in_millis(25_000..50_000));
        self.sever(env, end, will_at, lost_at);
        let port = self.port(end);
        port.cut_until = port.cut_until.max(until);
    }

    /// It keeps nothing, so no will is fired.
    pub(crate) fn stop(&mut self, env: &mut Env, until: Duration) {
        self.down_until = self.down_until.max(until);
        let noticed = env.pick(&[1..200, 1..50_000]);
        for (end, port) in &mut self.ports {
            if let Some(id) = port.connection.take() {
                let at = env.in_millis(noticed.clone());
                env.schedule(at, Event::Wire(*end, id, Wire::Lost));
            }
        }
    }

    pub(crate) fn heal(&mut self) {
        (self.weather, self.down_until) = (Weather::default(), Duration::ZERO);
        self.ports.values_mut().for_each(|port| port.cut_until = Duration::ZERO);
    }
}

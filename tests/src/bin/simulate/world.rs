//! One run: a time of faults and changes, and then a time to heal.

use std::time::Duration;

use skerry_agent::simulation::Member;
use skerry_controller::simulation::{Installation, Keys};
use skerry_protocol::keys::SecretKey;

use crate::broker::{Broker, End};
use crate::device::{Device, node_name};
use crate::env::{Env, Event, seconds};
use crate::faults::Fault;
use crate::host::Host;
use crate::oracle::{Checked, Invariant, Oracle, Violation};
use crate::users::{self, Users};

/// Longer than any back-off between two tries, so that nothing is merely waiting.
const SILENCE: Duration = seconds(660);
const CONVERGE_WITHIN: Duration = seconds(900);
/// What an outside broker has lost may go unnoticed until the next roll call.
const ROLL_CALL_EVERY: Duration = seconds(3600);
/// A run takes a few thousand. Past this, something spins.
const MAX_STEPS: u32 = 300_000;

pub(crate) struct World {
    pub env: Env,
    pub broker: Broker,
    pub host: Host,
    pub devices: Vec<Device>,
    pub oracle: Oracle,
    pub outside_broker: bool,
    pub on_site: bool,
    users: Users,
    /// Empty once the world has healed.
    faults: Vec<Fault>,
    steps: u32,
}

pub(crate) fn run(seed: u64, keys: &Keys, tracing: bool) -> Checked {
    let mut world = World::new(Env::new(seed, tracing), keys, seed % 3 == 2);
    let outcome = world.suffer().and_then(|()| world.heal());
    outcome.map_err(|violation| violation.at(world.env.now))
}

impl World {
    /// A run `on_site` has standbys, waves and holds in place of the other workloads.
    fn new(mut env: Env, keys: &Keys, on_site: bool) -> Self {
        let sizes: &[usize] = if on_site { &[3, 4, 5] } else { &[2, 2, 3, 3, 4] };
        let (nodes, outside_broker) = (env.pick(sizes), env.chance(60));
        env.trace("world", format_args!("{nodes} nodes; outside broker: {outside_broker}"));
        let member = |number| Member {
            name: node_name(number),
            key: SecretKey([number as u8 + 1; 32]),
            cluster: keys.cluster(),
        };
        let members: Vec<_> = (0..nodes).map(member).collect();
        let installation = Installation {
            keys: keys.clone(),
            nodes: members.iter().map(|it| (it.name.clone(), it.key.public().unwrap())).collect(),
            images: users::stored_images().map(users::digest).collect(),
            outside_broker,
        };
        let device = |(number, member)| Device::new(number, member, env.in_millis(0..2_000));
        Self {
            devices: members.into_iter().enumerate().map(device).collect(),
            users: Users::new(&mut env, nodes, on_site),
            on_site,
            env,
            broker: Broker::default(),
            host: Host::new(installation),
            oracle: Oracle::default(),
            outside_broker,
            faults: Vec::new(),
            steps: 0,
        }
    }

    fn suffer(&mut self) -> Checked {
        self.advance(seconds(1))?;
        self.users.set_up(&mut self.env, &mut self.host);
        self.advance(seconds(2))?;
        self.faults = self.choose_faults();
        if self.env.chance(60) {
            self.inject(Fault::ChangeWeather);
        }
        if self.on_site && self.env.chance(60) {
            let at = self.env.in_millis(20_000..60_000);
            self.env.schedule(at, Event::Strike(Fault::Hold));
            self.env.schedule(at, Event::Strike(Fault::Hold));
        }
        for event in [Event::Fault, Event::Change] {
            let at = self.env.in_millis(0..30_000);
            self.env.schedule(at, event);
        }
        let end = self.env.in_millis(120_000..420_000);
        self.advance(end)
    }

    fn heal(&mut self) -> Checked {
        self.env.trace("world", "heals");
        self.faults.clear();
        self.broker.heal();
        self.host.heal(&self.env);
        self.devices.iter_mut().for_each(|device| device.heal(&self.env));
        self.env.schedule(self.env.now, Event::Glance);
        self.advance(self.env.now + seconds(1))?;
        self.users.repair(&mut self.env, &mut self.host, &mut self.oracle);

        let wait = CONVERGE_WITHIN + u32::from(self.outside_broker) * ROLL_CALL_EVERY;
        let (healed, limit) = (self.env.now, self.env.now + wait);
        loop {
            let quiet_since = self.env.stirred.0.max(healed);
            self.advance((quiet_since + SILENCE).max(self.env.now + seconds(60)))?;
            let (at, who, what) = self.env.stirred;
            let converged = self.oracle.converged(&self.devices);
            if converged.is_ok() && at + SILENCE <= self.env.now {
                self.env.trace("world", format_args!("has converged, and is silent since {at:?}"));
                return self.host.audit(&mut self.env, &mut self.oracle);
            }
            if self.env.now > limit {
                converged?;
            }
            if at > limit {
                return Err(Violation::new(Invariant::Silence, format!("{who} still {what}")));
            }
        }
    }

    /// Runs whatever is due first, until nothing is due by `end`.
    fn advance(&mut self, end: Duration) -> Checked {
        loop {
            let devices = self.devices.iter().enumerate();
            let clients = devices.map(|(number, it)| (it.deadline(), Some(End::Device(number))));
            let others =
                [(self.env.deadline(), None), (self.host.deadline(), Some(End::Controller))];
            let next = clients.chain(others).filter_map(|(at, who)| Some((at?, who))).min();
            let Some((at, who)) = next.filter(|(at, _)| *at <= end) else {
                self.env.now = end;
                return Ok(());
            };
            self.env.now = self.env.now.max(at);
            self.steps += 1;
            if self.steps > MAX_STEPS {
                return Err(Violation::new(Invariant::Silence, "the fleet never comes to rest"));
            }
            let Self { env, broker, host, devices, oracle, .. } = self;
            match who {
                Some(End::Controller) => host.step(env, broker, oracle)?,
                Some(End::Device(number)) => devices[number].step(env, broker, oracle)?,
                None => env.due().into_iter().for_each(|event| self.happen(event)),
            }
            if self.on_site {
                self.look_around()?;
            }
        }
    }

    fn happen(&mut self, event: Event) {
        let env = &mut self.env;
        match event {
            Event::Wire(End::Controller, id, wire) => self.host.wire(env, id, wire),
            Event::Wire(End::Device(number), id, wire) => self.devices[number].wire(env, id, wire),
            Event::Will(end, id) => self.broker.will(env, end, id),
            Event::Glance => {}
            Event::Fault | Event::Change if self.faults.is_empty() => {}
            Event::Fault => {
                let fault = env.pick(&self.faults);
                self.inject(fault);
                self.again(event);
            }
            Event::Change => {
                self.users.act(env, &mut self.host, &mut self.oracle);
                // Most bugs need a fault while a change is on its way.
                if env.chance(30) {
                    let fault = env.pick(&self.faults);
                    let at = env.in_millis(0..400);
                    env.schedule(at, Event::Strike(fault));
                }
                self.again(event);
            }
            Event::Strike(_) if self.faults.is_empty() => {}
            Event::Strike(fault) => self.inject(fault),
        }
    }

    /// In bursts, with calm between them.
    fn again(&mut self, event: Event) {
        let wait = self.env.pick(&[0..2_000, 2_000..30_000, 20_000..100_000]);
        let at = self.env.in_millis(wait);
        self.env.schedule(at, event);
    }
}

//! What goes wrong.

use crate::broker::{End, Weather};
use crate::env::Event;
use crate::world::World;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Crash {
    BeforeCommit,
    /// Before anything that waited for the commit has happened.
    AfterCommit,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Fault {
    CutDevice,
    /// Every device but one, at the same time.
    CutMost,
    ResetConnection,
    RestartBroker,
    ChangeWeather,
    KillController,
    CrashController(Crash),
    CutPower,
    CrashDevice(Crash),
    StallCard,
    JumpClock,
    /// One device hears none of the others.
    SplitLan,
    /// A person at a device holds its updates, or releases them.
    Hold,
    // The embedded broker does none of the rest.
    CutController,
    FalseWill,
    Replay,
}

/// With repeats for weight.
const ANYWHERE: &[Fault] = &[
    Fault::CutDevice,
    Fault::CutDevice,
    Fault::CutDevice,
    Fault::CutDevice,
    Fault::CutMost,
    Fault::ResetConnection,
    Fault::ResetConnection,
    Fault::RestartBroker,
    Fault::ChangeWeather,
    Fault::KillController,
    Fault::CrashController(Crash::BeforeCommit),
    Fault::CrashController(Crash::AfterCommit),
    Fault::CutPower,
    Fault::CrashDevice(Crash::BeforeCommit),
    Fault::CrashDevice(Crash::AfterCommit),
    Fault::StallCard,
    Fault::JumpClock,
];
const OUTSIDE: &[Fault] =
    &[Fault::CutController, Fault::FalseWill, Fault::Replay, Fault::ChangeWeather];

const ON_SITE: &[Fault] =
    &[Fault::SplitLan, Fault::SplitLan, Fault::CutPower, Fault::CutPower, Fault::Hold, Fault::Hold];

const YEAR: i64 = 365 * 24 * 3600;

impl World {
    /// Each run leaves some faults out, so that the rest meet each other more often.
    pub(crate) fn choose_faults(&mut self) -> Vec<Fault> {
        let outside = if self.outside_broker { OUTSIDE } else { &[] };
        let mut faults: Vec<_> =
            ANYWHERE.iter().chain(outside).copied().filter(|_| self.env.chance(60)).collect();
        faults.push(Fault::CutDevice);
        faults.extend(ON_SITE.iter().filter(|_| self.on_site));
        faults
    }

    pub(crate) fn inject(&mut self, fault: Fault) {
        let Self { env, broker, host, devices, oracle, .. } = self;
        let number = env.rng.usize(..devices.len());
        let (end, fleet) = (End::Device(number), devices.len());
        let device = &mut devices[number];
        // Short, around the time-outs, and long.
        let length = env.pick(&[500..20_000, 25_000..100_000, 60_000..240_000]);
        let until = env.in_millis(length);
        env.trace("fault", format_args!("{fault:?} (device {end}, until {until:?})"));
        match fault {
            Fault::CutDevice => broker.cut(env, end, until),
            Fault::CutMost => {
                for other in (0..fleet).filter(|other| *other != number) {
                    broker.cut(env, End::Device(other), until);
                }
            }
            Fault::CutController => broker.cut(env, End::Controller, until),
            Fault::ResetConnection => {
                let noticed = env.pick(&[1..100, 1..38_000]);
                let will_at = env.in_millis(noticed);
                broker.sever(env, end, will_at, env.now);
            }
            Fault::RestartBroker if self.outside_broker => broker.stop(env, until),
            Fault::RestartBroker | Fault::KillController => host.kill(env, broker),
            Fault::ChangeWeather => {
                let mut rate = |applies| if applies { env.pick(&[0, 3, 10, 30]) } else { 0 };
                let lossy = self.outside_broker;
                broker.weather = Weather {
                    loss: rate(lossy),
                    repeats: rate(lossy),
                    strays: rate(lossy),
                    stalls: rate(true),
                };
                env.trace("fault", format_args!("{:?}", broker.weather));
            }
            Fault::CrashController(crash) => host.doomed = Some(crash),
            Fault::CutPower => device.cut_power(env, broker, oracle),
            Fault::CrashDevice(crash) => device.doomed = Some(crash),
            Fault::StallCard => device.card_stalls_until = until,
            // Only the controller reads a wall clock.
            Fault::JumpClock => host.wall_origin = env.rng.i64(0..80 * YEAR),
            Fault::SplitLan => {
                device.lan_cut_until = until;
                env.schedule(until, Event::Glance);
            }
            Fault::Hold => device.hold(env.chance(75), env),
            Fault::FalseWill => broker.false_will(env, end),
            Fault::Replay => (0..20).for_each(|_| broker.replay(env)),
        }
    }
}

//! What happens when, in virtual time. A packet on the loopback arrives before that moves on.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use tokio::time::{Instant, sleep};

use super::*;
use crate::task::Task;

/// A cable in front of a device, for one caller.
#[derive(Default)]
struct Cable {
    is_cut: AtomicBool,
    is_slow: AtomicBool,
    packets: AtomicUsize,
}

async fn cable(device: &mut Device) -> (Arc<Cable>, Task) {
    let socket = tokio::net::UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let inner = device.listed.address.replace(socket.local_addr().unwrap()).unwrap();
    let cable = Arc::new(Cable::default());
    let shared = cable.clone();
    let task = Task::spawn(async move {
        let (mut packet, mut outer) = ([0; 2048], inner);
        while let Ok((length, from)) = socket.recv_from(&mut packet).await {
            outer = if from == inner { outer } else { from };
            shared.packets.fetch_add(1, Relaxed);
            if !shared.is_cut.load(Relaxed) {
                let to = if from == inner { outer } else { inner };
                if shared.is_slow.load(Relaxed) {
                    sleep(Duration::from_millis(10)).await;
                }
                socket.send_to(&packet[..length], to).await.unwrap();
            }
        }
    });
    (cable, task)
}

#[tokio::test(start_paused = true)]
async fn traffic_goes_round_any_number_of_dead_peers_within_five_seconds() {
    let home = Device::new(0);
    let mut others = [1, 2, 3, 4, 5, 6].map(Device::new);
    let (mut cables, mut servers) = (Vec::new(), Vec::new());
    for other in &mut others {
        cables.push(cable(other).await);
        other.knows(&[&home], &[]);
        let pod = other.pod(2);
        pod.set_ready(true);
        servers.push(pod.listen(any(80)).unwrap());
    }
    let endpoints = others.iter().map(|other| other.at(2, 80)).collect();
    home.knows(&others.each_ref(), &service(Transport::Tcp, endpoints));
    let client = home.pod(2);
    // The first in turn has a line when it dies. The next four have never been called.
    let mut open = client.connect(others[0].at(2, 80).into()).await.unwrap();
    cables[..5].iter().for_each(|(cable, _)| cable.is_cut.store(true, Relaxed));

    let cut = Instant::now();
    for _ in 0..6 {
        let stream = client.connect(SERVICE.into()).await.unwrap();
        assert_eq!(soon(servers[5].accept()).await.unwrap().peer_addr(), stream.local_addr());
    }
    assert!(cut.elapsed() < Duration::from_secs(5), "{:?}", cut.elapsed());
    assert!(is_reset(&mut open).await);
    assert!((9..12).contains(&cut.elapsed().as_secs()), "{:?}", cut.elapsed());
}

#[tokio::test(start_paused = true)]
async fn two_nodes_that_call_each_other_at_once_both_get_through() {
    let (mut a, mut b) = (Device::new(1), Device::new(2));
    let cables = [cable(&mut a).await, cable(&mut b).await];
    cables.iter().for_each(|(cable, _)| cable.is_slow.store(true, Relaxed));
    a.knows(&[&b], &[]);
    b.knows(&[&a], &[]);
    let pods = [a.pod(2), b.pod(2)];
    let _listeners = pods.each_ref().map(|pod| pod.listen(any(80)).unwrap());
    let (to_a, to_b) = (a.at(2, 80), b.at(2, 80));
    tokio::join!(
        a.peers.meet(*to_b.ip(), Patience::Brief),
        b.peers.meet(*to_a.ip(), Patience::Brief)
    );
    sleep(Duration::from_secs(2)).await;
    assert_eq!(
        [a.peers.standing(*to_b.ip()), b.peers.standing(*to_a.ip())],
        [Standing::NotReady; 2]
    );
    tokio::try_join!(pods[0].connect(to_b.into()), pods[1].connect(to_a.into())).unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_line_is_opened_on_demand_outlasts_a_short_outage_and_costs_nothing_when_idle() {
    let (a, mut b) = (Device::new(1), Device::new(2));
    let (cable, _task) = cable(&mut b).await;
    a.knows(&[&b], &[]);
    b.knows(&[&a], &[]);
    let is_quiet = async || {
        let before = cable.packets.load(Relaxed);
        sleep(Duration::from_secs(3600)).await;
        cable.packets.load(Relaxed) == before
    };
    assert!(is_quiet().await);

    let (client, mut listener) = (a.pod(2), b.pod(2).listen(any(80)).unwrap());
    let mut stream = client.connect(b.at(2, 80).into()).await.unwrap();
    let mut accepted = listener.accept().await.unwrap();
    sleep(Duration::from_secs(60)).await;
    cable.is_cut.store(true, Relaxed);
    stream.write_u8(7).await.unwrap();
    sleep(Duration::from_secs(4)).await;
    cable.is_cut.store(false, Relaxed);
    assert_eq!(soon(accepted.read_u8()).await.unwrap(), 7);

    drop((stream, accepted));
    sleep(Duration::from_secs(35)).await;
    assert!(is_quiet().await);

    // A peer that is away is not called for its own sake either.
    cable.is_cut.store(true, Relaxed);
    assert_eq!(client.connect(b.at(2, 80).into()).await.unwrap_err(), NetError::Unreachable);
    sleep(Duration::from_secs(35)).await;
    assert!(is_quiet().await);
    cable.is_cut.store(false, Relaxed);
    assert!(client.connect(b.at(2, 80).into()).await.is_ok());
}

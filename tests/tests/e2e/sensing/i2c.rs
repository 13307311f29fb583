//! I2C, against the `i2c-stub` of Debian's kernel, with the agent in a virtual PC.

use std::fs;
use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use skerry_tests::{
    Cluster, PATIENCE, Process, binary, found_or_skipped, machine_files, program, run, within,
};

use super::{Console, console_pod, with_console};

/// Within the machine. Its network leads nowhere but to the broker.
const BROKER: &str = "10.0.2.100:8883";
const MODULES: [&str; 3] =
    ["net/ethernet/intel/e1000/e1000.ko", "i2c/i2c-dev.ko", "i2c/i2c-stub.ko"];
/// The machine's second serial port takes commands.
const INIT: &str = "#!/bin/busybox sh
/bin/busybox --install -s /bin
mkdir -p /proc /sys /data
mount -t proc none /proc; mount -t sysfs none /sys; mount -t devtmpfs none /dev; mount -t tmpfs none /data
insmod /e1000.ko; insmod /i2c-dev.ko; insmod /i2c-stub.ko chip_addr=0x48
ip link set lo up; ip address add 10.0.2.15/24 dev eth0; ip link set eth0 up
while read -r line; do sh -c \"$line\"; done </dev/ttyS1 &
exec /skerry-agent run --data-dir /data/agent --name pc --join $(cat /token) --broker mqtts://BROKER \\
  --compile controller --device sensor=i2c:/dev/i2c-0:0x48 --device absent=i2c:/dev/i2c-0:0x49
";

fn copy(from: impl AsRef<Path>, to: impl AsRef<Path>) {
    fs::create_dir_all(to.as_ref().parent().unwrap()).unwrap();
    fs::copy(from, to).unwrap();
}

/// Port 8080 of `address` leads to the machine's, and port 8081 to its shell.
fn boot(cluster: &Cluster, address: std::net::Ipv4Addr) -> Option<Process> {
    let (files, root) = (machine_files(), cluster.scratch.path("root"));
    let kernels = fs::read_dir(files.join("lib/modules")).into_iter().flatten().flatten();
    let kernel = kernels.map(|it| it.path()).max().filter(|_| cfg!(target_arch = "x86_64"));
    let kernel = found_or_skipped("Debian's kernel for this PC", kernel)?;
    let (mut qemu, mut strip, busybox) =
        (program("qemu-system-x86_64")?, program("strip")?, files.join("bin/busybox"));

    copy(&busybox, root.join("bin/busybox"));
    for module in MODULES.map(|it| kernel.join("kernel/drivers").join(it)) {
        copy(&module, root.join(module.file_name().unwrap()));
    }
    run(strip.arg(binary("skerry-agent")).arg("-o").arg(root.join("skerry-agent")), "").success();
    let libraries = run(Command::new("ldd").arg(binary("skerry-agent")), "").success();
    for library in libraries.split_whitespace().filter(|word| word.starts_with('/')) {
        copy(library, root.join(&library[1..]));
    }
    cluster.scratch.write("root/token", cluster.token());
    let init = cluster.scratch.write("root/init", INIT.replace("BROKER", BROKER));
    fs::set_permissions(init, fs::Permissions::from_mode(0o755)).unwrap();
    let names = run(Command::new("find").current_dir(&root), "").success();
    run(
        Command::new(&busybox)
            .current_dir(&root)
            .args("cpio -o -H newc -F ../initramfs".split(' ')),
        names,
    )
    .success();

    let relay =
        format!("{} nc {} {}", busybox.display(), cluster.broker.ip(), cluster.broker.port());
    let network = format!(
        "user,restrict=on,model=e1000,hostfwd=tcp:{address}:8080-:8080,guestfwd=tcp:{BROKER}-cmd:{relay}"
    );
    qemu.args(
        "-nodefaults -no-user-config -display none -no-reboot -cpu max -m 1024 -serial stdio"
            .split(' '),
    );
    qemu.args(["-serial", &format!("tcp:{address}:8081,server=on,wait=off"), "-nic", &network]);
    qemu.args(
        ["usr/share/qemu", "usr/share/seabios"].iter().flat_map(|it| ["-L".into(), files.join(it)]),
    );
    qemu.arg("-kernel")
        .arg(files.join(format!("boot/vmlinuz-{}", kernel.file_name().unwrap().display())));
    qemu.arg("-initrd").arg(cluster.scratch.path("initramfs"));
    qemu.args(["-global", "e1000.romfile=", "-append", "console=ttyS0 quiet panic=-1"]);
    Some(cluster.scratch.spawn("machine", qemu))
}

#[test]
fn a_pod_talks_to_the_kernels_simulated_chip_and_outlasts_the_loss_of_its_bus() {
    let Some(cluster) = with_console(Cluster::start()) else { return };
    let address = cluster.scratch.new_address();
    let Some(mut machine) = boot(&cluster, address) else { return };
    cluster.apply(console_pod("app", 8080, &[], &["sensor", "absent"]));
    within(4 * PATIENCE, "the pod runs in the machine", || {
        assert!(machine.is_running());
        let pods = cluster.pods("app");
        skerry_tests::ensure(pods[0].is_ready(), pods)
    });
    let mut app = Console::at((address, 8080).into());
    let mut shell = TcpStream::connect(SocketAddr::from((address, 8081))).unwrap();
    let mut run = |script: &str, shows: &str| {
        writeln!(shell, "{script}").unwrap();
        machine.wait_for_log(shows);
    };

    app.ok("i2c absent");
    app.fails("peek 0", "NoAcknowledge", "at 0x49");
    app.ok("i2c sensor");
    app.ok("poke 16 hi");
    run("echo read $(i2cget -y 0 0x48 0x10) $(i2cget -y 0 0x48 0x11)", "read 0x68 0x69");
    run("i2cset -y 0 0x48 0x11 0x61; echo written", "written");
    assert_eq!(app.ok("peek 16"), "ha");

    // The stub cannot leave while its bus is open, as a USB adapter can. So the pod's first error is another.
    app.fails(&format!("poke 0 {}", "x".repeat(33)), "Invalid", "SMBus");
    run("rmmod i2c_stub; echo unplugged", "unplugged");
    app.fails("peek 16", "Gone", "is not there");
    run("insmod /i2c-stub.ko chip_addr=0x48; echo returned", "returned");
    app.ok("poke 16 yo");
    assert_eq!(app.ok("peek 16"), "yo");
}

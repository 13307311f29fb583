use super::*;
use crate::{PodLogs, RunArgs};

#[derive(Parser)]
enum Program {
    Run(Box<RunArgs>),
    Wipe {
        #[arg(long)]
        data_dir: PathBuf,
        #[arg(long)]
        yes: bool,
    },
}

const SETTINGS: Settings = Settings {
    commands: &["run", "wipe"],
    prefix: "SKERRY_",
    default_file: "/nonexistent",
    examples: "",
};

fn parse(line: &str, variables: &[(&str, &str)], file: &[u8]) -> Result<Program, String> {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("agent.toml");
    std::fs::write(&path, file).unwrap();
    let environment = |name: &str| match name {
        "SKERRY_SETTINGS" => Some(path.clone().into()),
        _ => variables.iter().find(|(known, _)| *known == name).map(|(_, value)| value.into()),
    };
    let words = ["agent"].into_iter().chain(line.split(' ')).map(Into::into).collect();
    SETTINGS.parse_from(words, &environment, false).map_err(|error| error.to_string())
}

fn run(line: &str, variables: &[(&str, &str)], file: impl AsRef<[u8]>) -> RunArgs {
    match parse(line, variables, file.as_ref()) {
        Ok(Program::Run(args)) => *args,
        other => panic!("{:?}", other.err()),
    }
}

fn labels(args: &RunArgs) -> String {
    args.labels.iter().map(|(key, value)| format!("{key}={value} ")).collect()
}

const FILE: &str = r#"version = 1
data-dir = "/från fil"
name = "filed"
max-pods = 7
cpu = 1.5
metered = true
pod-logs = "disk"
allow-path = ["/a", "/b,c"]

[label]
"example.com/rev" = 2.0
site = "north"
"#;

#[test]
fn a_flag_goes_before_a_variable_and_that_before_the_file() {
    let filed = run("run", &[("SKERRY_NAME", "")], FILE);
    assert_eq!(labels(&filed), "example.com/rev=2.0 site=north ");
    assert_eq!(
        (filed.metered, filed.pod_logs, filed.cpu.unwrap().0),
        (Some(270), PodLogs::Disk, 1500)
    );
    assert_eq!(filed.allow_paths, ["/a", "/b,c"].map(PathBuf::from));
    assert_eq!(filed.name.unwrap().as_str(), "filed");

    let variables = [
        ("SKERRY_NAME", "varied"),
        ("SKERRY_MAX_PODS", "8"),
        ("SKERRY_METERED", "false"),
        ("SKERRY_LABEL", "a=1, b=2"),
    ];
    let mixed = run("run --name flagged", &variables, FILE);
    assert_eq!(
        (labels(&mixed).as_str(), mixed.max_pods, mixed.metered),
        ("a=1 b=2 ", Some(8), None)
    );
    assert_eq!((mixed.name.unwrap().as_str(), mixed.data_dir), ("flagged", "/från fil".into()));
}

#[test]
fn another_command_takes_only_the_settings_that_it_shares() {
    let wipe = parse("wipe", &[("SKERRY_YES", "true")], FILE.as_bytes());
    assert!(
        matches!(wipe, Ok(Program::Wipe { data_dir, yes: false }) if data_dir.ends_with("från fil"))
    );
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let windows = format!("\u{feff}{}", FILE.replace('\n', "\r\n"));
    let wide = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [windows.into_bytes(), wide] {
        let args = run("run", &[], bytes);
        assert_eq!(labels(&args), "example.com/rev=2.0 site=north ");
        assert_eq!(args.data_dir, PathBuf::from("/från fil"));
    }
}

#[test]
fn a_fault_is_laid_at_its_origin() {
    let rows: [(&[u8], &str); 10] = [
        (b"\nmax_pods = 3", "line 2: there is no setting \"max_pods\"; did you mean \"max-pods\"?"),
        (b"memory = \"64MB\"", "line 1: memory: \"64MB\" is not valid: write at least 1Mi"),
        (b"compile = \"me\"", "write one of auto, device, controller"),
        (b"name = [\"a\", \"b\"]", "name: it takes one value"),
        (b"[label]\nexample.com = \"a\"", "put quotes around a key that has dots"),
        (b"\n\njoin = skerry-SECRET", "line 3: this is not TOML"),
        (b"name = \"a\"\nname = \"b\"", "line 2: this is not TOML: duplicate key"),
        (b"version = 2", "reads only version = 1"),
        (b"name = \"\xe5\"", "not UTF-8"),
        (&[b'#'; 300_000], "larger than 256 KiB"),
    ];
    for (file, expected) in rows {
        let error = parse("run --data-dir d", &[], file).err().unwrap();
        assert!(error.contains("agent.toml") && error.contains(expected), "{error}");
        assert!(!error.contains("SECRET") && error.lines().count() == 1, "{error}");
    }
    let error = parse("run --data-dir d", &[("SKERRY_CPU", "fast")], b"").err().unwrap();
    assert!(error.starts_with("error: SKERRY_CPU: \"fast\" is not valid"), "{error}");
    let help = parse("run --help", &[], b"not TOML").err().unwrap();
    assert!(help.contains("--settings <FILE>"), "{help}");
}

//! Reads a list of devices as a spreadsheet saves it.

use std::collections::BTreeMap;

use skerry_objects::ZONE;
use skerry_protocol::NodeName;
use skerry_protocol::enrol::serial_number;

pub(super) const MAX_BYTES: u64 = 2 << 20;
/// They are applied in one call.
const MAX_DEVICES: usize = 5000;
const MAX_COLUMNS: usize = 64;
const SEPARATORS: [char; 3] = [',', ';', '\t'];

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Device {
    /// As the spreadsheet numbers it.
    pub row: usize,
    pub serial: String,
    pub name: NodeName,
    pub labels: BTreeMap<String, String>,
}

/// Its number, and its cells trimmed.
type Row = (usize, Vec<String>);

#[derive(PartialEq, Eq)]
enum Column {
    Serial,
    Name,
    /// Of `KEY=VALUE` pairs.
    Labels,
    Label(String),
    Remark,
    Unnamed,
}

impl Column {
    fn of(heading: &str) -> Self {
        match &*heading.to_lowercase().replace([' ', '_', '-', '.', '/'], "") {
            "" => Self::Unnamed,
            "serial" | "serialnumber" | "serialno" | "sn" => Self::Serial,
            "note" | "notes" | "comment" | "comments" | "remark" | "remarks" => Self::Remark,
            other if other.starts_with('#') => Self::Remark,
            "name" => Self::Name,
            "labels" => Self::Labels,
            "site" => Self::Label(ZONE.into()),
            _ => Self::Label(heading.into()),
        }
    }
}

/// Fails with every problem that it finds.
pub(super) fn read(bytes: &[u8]) -> Result<Vec<Device>, Vec<String>> {
    let rows = table(&text(bytes).map_err(|why| vec![why])?).map_err(|why| vec![why])?;
    let mut rows = rows.iter().filter(|(_, cells)| cells.iter().any(|cell| !cell.is_empty()));
    let Some((at, headings)) = rows.next() else { return Ok(Vec::new()) };
    let columns = columns(headings).map_err(|why| vec![format!("row {at}: {why}")])?;
    let (mut devices, mut problems) = (Vec::new(), Vec::new());
    let (mut seen, mut sites) = (BTreeMap::new(), BTreeMap::new());
    for (row, cells) in rows {
        if devices.len() + problems.len() >= MAX_DEVICES {
            return Err(vec![format!("it has over {MAX_DEVICES} devices; split it")]);
        }
        let outcome = device(*row, &columns, cells).and_then(|device| {
            let serial = serial_number(&device.serial).unwrap_or_default();
            for (what, value, shown) in [
                ("serial number", serial, &*device.serial),
                ("name", device.name.to_string(), device.name.as_str()),
            ] {
                match *seen.entry((what, value)).or_insert(*row) {
                    first if first == *row => {}
                    first => return Err(format!("the {what} {shown} is also in row {first}")),
                }
            }
            // A spreadsheet capitalizes by itself, which would split a site in two.
            if let Some(site) = device.labels.get(ZONE) {
                let (first, spelt) =
                    sites.entry(site.to_lowercase()).or_insert((*row, site.clone()));
                if spelt != site {
                    return Err(format!("the site {site} is {spelt} in row {first}"));
                }
            }
            Ok(device)
        });
        match outcome {
            Ok(device) => devices.push(device),
            Err(why) => problems.push(format!("row {row}: {why}")),
        }
    }
    if devices.is_empty() && problems.is_empty() {
        problems.push("it has headings, and no device".into());
    }
    if problems.is_empty() { Ok(devices) } else { Err(problems) }
}

fn text(bytes: &[u8]) -> Result<String, String> {
    if bytes.len() as u64 > MAX_BYTES {
        return Err(format!("it is over {} MiB; split it", MAX_BYTES >> 20));
    } else if bytes.starts_with(b"PK\x03\x04") || bytes.starts_with(b"\xd0\xcf\x11\xe0") {
        return Err("it is a workbook; save it as CSV".into());
    }
    // A byte order mark has the last word. Excel's plain CSV is in the system's code page.
    let guess = match bytes {
        [_, 0, ..] => encoding_rs::UTF_16LE,
        [0, _, ..] => encoding_rs::UTF_16BE,
        _ if str::from_utf8(bytes).is_ok() => encoding_rs::UTF_8,
        _ => encoding_rs::WINDOWS_1252,
    };
    let text = guess.decode(bytes).0.replace("\r\n", "\n").replace('\r', "\n");
    Ok(text.trim_end_matches(['\u{1a}', '\0']).to_owned())
}

/// The rows from the headings on, by the separator that shows those. A title may stand above them.
fn table(text: &str) -> Result<Vec<Row>, String> {
    // Excel reads such a line, and shows no row for it.
    let text =
        text.strip_prefix("sep=").and_then(|it| it.split_once('\n')).map_or(text, |(_, rest)| rest);
    let is_heading = |(_, cells): &Row| {
        [Column::Serial, Column::Name]
            .iter()
            .all(|column| cells.iter().any(|cell| Column::of(cell) == *column))
    };
    for separator in SEPARATORS {
        let mut rows = rows(text, separator)?;
        if let Some(at) = rows.iter().position(is_heading) {
            return Ok(rows.split_off(at));
        }
    }
    Err(if text.trim().is_empty() {
        "it is empty"
    } else {
        "a row must name the columns, among them `serial` and `name`"
    }
    .into())
}

fn rows(text: &str, separator: char) -> Result<Vec<Row>, String> {
    let mut reader = csv::ReaderBuilder::new();
    let reader = reader.delimiter(separator as u8).has_headers(false).flexible(true);
    let (mut rows, mut row) = (Vec::new(), 0);
    for record in reader.from_reader(text.as_bytes()).records() {
        let record = record.map_err(|error| format!("after row {row}: {error}"))?;
        // The reader passes over empty lines, which are rows too.
        let rest =
            record.position().and_then(|it| text.get(it.byte() as usize..)).unwrap_or_default();
        row += 1 + rest.bytes().take_while(|byte| *byte == b'\n').count();
        rows.push((row, record.iter().map(clean).collect()));
    }
    Ok(rows)
}

/// `="0123"` and `'0123` are how people keep a spreadsheet from reading a number.
fn clean(cell: &str) -> String {
    let cell =
        cell.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}'));
    let quoted = cell
        .strip_prefix('=')
        .unwrap_or(cell)
        .strip_prefix('"')
        .and_then(|it| it.strip_suffix('"'));
    quoted.or(cell.strip_prefix('\'')).unwrap_or(cell).to_owned()
}

fn columns(headings: &[String]) -> Result<Vec<Column>, String> {
    let used = headings.iter().rposition(|it| !it.is_empty()).map_or(0, |last| last + 1);
    if used > MAX_COLUMNS {
        return Err(format!("it has over {MAX_COLUMNS} columns"));
    }
    let columns = Vec::from_iter(headings[..used].iter().map(|it| Column::of(it)));
    for (at, column) in
        columns.iter().enumerate().filter(|(_, it)| !matches!(it, Column::Unnamed | Column::Remark))
    {
        if columns[..at].contains(column) {
            return Err(format!("the column {:.80?} is there twice", headings[at]));
        } else if let Column::Label(key) = column {
            check_label(key, "").map_err(|why| {
                format!("a column is a label unless its heading starts with #, and {why}")
            })?;
        }
    }
    Ok(columns)
}

fn check_label(key: &str, value: &str) -> Result<(), String> {
    skerry_objects::names::is_label(key, value).then_some(()).ok_or_else(|| {
        let label: String = format!("{key}={value}").trim_end_matches('=').chars().take(160).collect();
        format!("{label:?} is not a valid label: use up to 63 of a-z, A-Z, 0-9, and within them - _ and .")
    })
}

fn device(row: usize, columns: &[Column], cells: &[String]) -> Result<Device, String> {
    let (mut serial, mut name, mut pairs) = ("", "", Vec::new());
    for (at, cell) in cells.iter().enumerate().filter(|(_, cell)| !cell.is_empty()) {
        match columns.get(at).unwrap_or(&Column::Unnamed) {
            Column::Serial => serial = cell,
            Column::Name => name = cell,
            Column::Remark => {}
            Column::Label(key) => pairs.push((key.as_str(), cell.as_str())),
            Column::Labels => {
                let words = cell.split(|c: char| c.is_whitespace() || SEPARATORS.contains(&c));
                for word in words.filter(|word| !word.is_empty()) {
                    pairs.push(
                        word.split_once('=')
                            .ok_or_else(|| format!("write the label {word:.80?} as KEY=VALUE"))?,
                    );
                }
            }
            Column::Unnamed => {
                return Err(format!("column {} has no heading, and holds {cell:.80?}", at + 1));
            }
        }
    }
    if serial.to_lowercase().contains("e+") && serial.replace(',', ".").parse::<f64>().is_ok() {
        return Err(format!(
            "the spreadsheet has rounded the serial number to {serial:.80}; format that column as text, and enter it again"
        ));
    } else if serial_number(serial).is_none() {
        return Err("it has no serial number".into());
    } else if serial.len() > 128 || !serial.chars().all(|c| c.is_ascii_graphic() || c == ' ') {
        return Err(format!("{serial:.80?} is no serial number"));
    } else if name.is_empty() {
        return Err("it has no name".into());
    }
    let mut labels = BTreeMap::new();
    if pairs.len() > MAX_COLUMNS {
        return Err(format!("it has over {MAX_COLUMNS} labels"));
    }
    for (key, value) in pairs {
        check_label(key, value)?;
        if labels.insert(key.to_owned(), value.to_owned()).is_some() {
            return Err(format!("the label {key} is there twice"));
        }
    }
    let name = name.parse().map_err(|error| format!("{error:.300}"))?;
    Ok(Device { row, serial: serial.to_owned(), name, labels })
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "serial,name,site,labels\n00a1,till-1,oslo,role=till\nb2,till-2,,\n";

    fn summary(bytes: impl AsRef<[u8]>) -> String {
        let devices = read(bytes.as_ref()).unwrap();
        format!("{:?}", Vec::from_iter(devices.iter().map(|it| (&it.serial, &it.name, &it.labels))))
    }

    #[test]
    fn a_file_as_a_spreadsheet_saves_it_reads_like_a_clean_one() {
        assert!(
            summary(CLEAN).contains(r#"{"role": "till", "topology.kubernetes.io/zone": "oslo"}"#)
        );
        let utf16 = format!("\u{feff}{}", CLEAN.replace(',', "\t"));
        for bytes in [
            format!("\u{feff}{}", CLEAN.replace(',', ";").replace('\n', "\r\n;;;\r\n\r\n"))
                .into_bytes(),
            format!("Tills, spring\n\n{}", CLEAN.replace(',', ";")).into_bytes(),
            format!("sep=;\n{}", CLEAN.replace(',', ";")).into_bytes(),
            CLEAN
                .replace("labels\n", "labels,Notes\n")
                .replace("till\n", "till,by the door\n")
                .into_bytes(),
            CLEAN.replace('\n', ",,\r").into_bytes(),
            CLEAN
                .replace("00a1", "\"=\"\"00a1\"\"\"")
                .replace("serial,name", "Serial Number , NAME")
                .into_bytes(),
            CLEAN
                .bytes()
                .flat_map(|it| if it == b',' { vec![0xa0, it] } else { vec![it] })
                .collect(),
            utf16.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        ] {
            assert_eq!(summary(&bytes), summary(CLEAN), "{:?}", String::from_utf8_lossy(&bytes));
        }
    }

    #[test]
    fn a_problem_names_its_row() {
        for (rows, expected) in [
            ("\n\n0A1,x,,", "row 6: the serial number 0A1 is also in row 2"),
            ("c3,till-2,,", "row 4: the name till-2 is also in row 3"),
            (
                "c3,x,,\"a=1\nb=2\"\nd4,y,Tromsø,",
                "row 5: \"topology.kubernetes.io/zone=Tromsø\" is not a valid",
            ),
            ("c3,x,,till", "row 4: write the label \"till\" as KEY=VALUE"),
            ("\"1,00E+15\",x,,", "row 4: the spreadsheet has rounded"),
            ("c3,x,Oslo,", "row 4: the site Oslo is oslo in row 2"),
            ("000,x,,", "row 4: it has no serial number"),
            ("c3,x,,,stray", "row 4: column 5 has no heading"),
            ("c3,Till 3,,", "row 4: "),
        ] {
            let problems = read(format!("{CLEAN}{rows}").as_bytes()).unwrap_err();
            assert!(problems.len() == 1 && problems[0].starts_with(expected), "{problems:?}");
        }
        assert!(read(b"a1,till-1\n").unwrap_err()[0].contains("must name the columns"));
    }
}

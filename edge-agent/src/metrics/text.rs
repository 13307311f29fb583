//! Prometheus' text format.

use std::fmt::{Display, Write};

#[derive(Default)]
pub(super) struct Text {
    page: String,
    family: &'static str,
}

// Writing to a `String` cannot fail.
impl Text {
    /// Begins a family of samples. By Prometheus' rule, one whose name ends in `_total` counts.
    pub(super) fn family(&mut self, name: &'static str, help: &str) -> &mut Self {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = writeln!(self.page, "# HELP {name} {help}\n# TYPE {name} {kind}");
        self.family = name;
        self
    }

    pub(super) fn sample(&mut self, labels: &[(&str, &str)], value: impl Display) {
        let quote = |&(name, text): &(&str, &str)| {
            let text = text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            format!("{name}=\"{text}\"")
        };
        let labels = labels.iter().map(quote).collect::<Vec<_>>().join(",");
        let _ = match &*labels {
            "" => writeln!(self.page, "{} {value}", self.family),
            _ => writeln!(self.page, "{}{{{labels}}} {value}", self.family),
        };
    }

    /// A family of one sample, which is left out if the device cannot tell.
    pub(super) fn single(&mut self, name: &'static str, help: &str, value: Option<impl Display>) {
        if let Some(value) = value {
            self.family(name, help).sample(&[], value);
        }
    }

    pub(super) fn finish(self) -> String {
        self.page
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_cannot_break_out_and_an_unknown_value_is_left_out() {
        let mut text = Text::default();
        text.family("a_total", "As.").sample(&[("b", "\"} 1\n\\"), ("c", "")], 2);
        text.single("d", "Unknown.", None::<u8>);
        text.single("e", "Known.", Some(0.5));
        let expected = r#"# HELP a_total As.
# TYPE a_total counter
a_total{b="\"} 1\n\\",c=""} 2
# HELP e Known.
# TYPE e gauge
e 0.5
"#;
        assert_eq!(text.finish(), expected);
    }
}

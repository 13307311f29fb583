//! Probes and lifecycle hooks.

use super::container::port_number_or_name;
use crate::names;
use crate::problem::{Field, Report};

const TIMINGS: &[&str] = &[
    "initialDelaySeconds",
    "periodSeconds",
    "timeoutSeconds",
    "successThreshold",
    "failureThreshold",
    "terminationGracePeriodSeconds",
];

pub(super) fn check(container: &Field, grace_seconds: i64, report: &mut Report) {
    for name in ["startupProbe", "readinessProbe", "livenessProbe"] {
        let Some(probe) = container.find(name) else { continue };
        report.exactly_one(&probe, TIMINGS, "httpGet, tcpSocket or exec");
        action(&probe, container, report);
        let (grace, successes) =
            (probe.get("terminationGracePeriodSeconds"), probe.get("successThreshold"));
        report.between(&grace, 1, u32::MAX.into());
        TIMINGS.iter().for_each(|timing| report.at_least(&probe.get(timing), 0));
        match name {
            "readinessProbe" if grace.is_set() => {
                report.forbidden(&grace, "must not be set for a readinessProbe")
            }
            "startupProbe" | "livenessProbe" if *successes.value != 1 => {
                report.invalid(&successes, "must be 1")
            }
            _ => {}
        }
    }
    for hook in ["postStart", "preStop"]
        .into_iter()
        .filter_map(|name| container.get("lifecycle").find(name))
    {
        report.exactly_one(&hook, &[], "exec, httpGet or sleep");
        action(&hook, container, report);
        let seconds = hook.get("sleep").get("seconds");
        if seconds.value.as_i64().is_some_and(|seconds| seconds < 0 || seconds > grace_seconds) {
            report.invalid(
                &seconds,
                format_args!(
                    "must be between 0 and terminationGracePeriodSeconds ({grace_seconds})"
                ),
            );
        }
    }
}

fn action(handler: &Field, container: &Field, report: &mut Report) {
    if let Some(exec) = handler.find("exec") {
        report.require(&exec.get("command"));
    }
    for port in ["httpGet", "tcpSocket"]
        .into_iter()
        .filter_map(|name| Some(handler.find(name)?.get("port")))
    {
        port_number_or_name(&port, report);
        if port.value.is_string()
            && container.get("ports").items().all(|known| known.value["name"] != *port.value)
        {
            report.warn(
                &port.path,
                "the container has no port of this name, so this can never succeed",
            );
        }
    }
    let http = handler.get("httpGet");
    report.check(&http.get("path"), names::one_line);
    for header in http.get("httpHeaders").items() {
        report.demand(&header.get("name"), names::header_name);
        report.check(&header.get("value"), names::one_line);
    }
}

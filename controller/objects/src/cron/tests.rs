use super::*;

fn at(time: &str) -> Timestamp {
    format!("2030-{time}:00Z").parse().unwrap()
}

/// The next three times, in UTC. Looking back finds each of them, from itself until the next.
fn next_three(line: &str, zone: Option<&str>, from: &str) -> String {
    let schedule = Schedule::parse(line, zone).unwrap();
    let times: Vec<_> =
        std::iter::successors(schedule.next_after(at(from)), |time| schedule.next_after(*time))
            .take(3)
            .collect();
    for pair in times.windows(2) {
        for probe in [pair[0], pair[1] - SignedDuration::from_millis(1)] {
            assert_eq!(schedule.latest_until(probe), Some(pair[0]), "{line} until {probe}");
        }
    }
    Vec::from_iter(times.iter().map(|time| time.strftime("%m-%dT%H:%M").to_string())).join(" ")
}

#[test]
fn lines_mean_what_they_do_in_kubernetes() {
    // 2030 starts on a Tuesday.
    for (line, want) in [
        ("*/20 * * * *", "01-01T00:20 01-01T00:40 01-01T01:00"),
        (" 45/10  ? * * ? ", "01-01T00:45 01-01T00:55 01-01T01:45"),
        ("0 9-17/4 * * Mon-FRI", "01-01T09:00 01-01T13:00 01-01T17:00"),
        ("0 0 31 jan-jun *", "01-31T00:00 03-31T00:00 05-31T00:00"),
        // With both day fields given, either will do. A star with a step counts as given.
        ("0 0 5 * 0", "01-05T00:00 01-06T00:00 01-13T00:00"),
        ("0 0 */10 * 0", "01-06T00:00 01-11T00:00 01-13T00:00"),
        ("0 0 5,* * 0", "01-06T00:00 01-13T00:00 01-20T00:00"),
        ("@weekly", "01-06T00:00 01-13T00:00 01-20T00:00"),
        ("@monthly", "02-01T00:00 03-01T00:00 04-01T00:00"),
        ("@every 1h30m", "01-01T01:30 01-01T03:00 01-01T04:30"),
        ("0 0 30,31 2 *", ""),
    ] {
        assert_eq!(next_three(line, None, "01-01T00:00"), want, "{line}");
    }
    let leap_day = Schedule::parse("0 0 29 2 *", None).unwrap();
    assert_eq!(leap_day.next_after(at("01-01T00:00")), "2032-02-29T00:00:00Z".parse().ok());
    assert_eq!(leap_day.next_after(Timestamp::MAX), None);
}

#[test]
fn a_change_of_the_clocks_neither_skips_nor_doubles_a_daily_run() {
    // Oslo goes from 02:00 to 03:00 on 31 March, and back on 27 October, both at 01:00 UTC.
    for (line, from, want) in [
        ("30 2 * * *", "03-30T00:00", "03-30T01:30 03-31T01:00 04-01T00:30"),
        ("30 2 * * *", "10-26T00:00", "10-26T00:30 10-27T00:30 10-28T01:30"),
        ("30 * * * *", "03-31T00:00", "03-31T00:30 03-31T01:30 03-31T02:30"),
        ("30 * * * *", "10-27T00:00", "10-27T00:30 10-27T01:30 10-27T02:30"),
    ] {
        assert_eq!(next_three(line, Some("Europe/Oslo"), from), want, "{line} from {from}");
    }
}

#[test]
fn what_kubernetes_refuses_is_refused_with_its_cause() {
    for (line, zone, words) in [
        ("* * * *", None, "5 fields, found 4"),
        ("0 * * * * *", None, "5 fields, found 6"),
        ("60 * * * *", None, "in the minute, \"60\" is not a number from 0 to 59"),
        ("0 0 * * 7", None, "day of the week"),
        ("0 0 L * *", None, "day of the month"),
        ("0 0 * * 5#2", None, "day of the week"),
        ("0 0 * * sat-sun", None, "runs backwards"),
        ("*/0 * * * *", None, "step"),
        ("@HOURLY", None, "descriptor"),
        ("@reboot", None, "descriptor"),
        ("@every 1d", None, "duration"),
        ("CRON_TZ=UTC 0 * * * *", None, "timeZone"),
        ("@daily", Some("europe/oslo"), "did you mean \"Europe/Oslo\"?"),
        ("@daily", Some("Local"), "unknown time zone"),
        ("@daily", Some("../../etc/passwd"), "unknown time zone"),
        ("@daily", Some(""), "unknown time zone"),
    ] {
        let error = Schedule::parse(line, zone).unwrap_err();
        assert_eq!(matches!(error, ScheduleError::Zone(_)), zone.is_some());
        assert!(error.to_string().contains(words), "{line}: {error}");
    }
}

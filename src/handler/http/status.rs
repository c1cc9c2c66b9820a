//! What a response means for its records.

use std::time::{Duration, SystemTime};

use hyper::header::{DATE, HeaderMap, RETRY_AFTER};

use crate::model::FailureKind;

/// `None` for success. Only a few statuses can be about a record at all. Even those do not reject
/// it unasked, since a wrong setting would get them for every record.
pub(super) fn failure_kind(status: u16, reject_status: &[u16]) -> Option<FailureKind> {
    match status {
        200..300 => None,
        _ if reject_status.contains(&status) => Some(FailureKind::Reject),
        400 | 409 | 413 | 422 | 500 => Some(FailureKind::Retry),
        _ => Some(FailureKind::Unavailable),
    }
}

/// A date counts from the server's own clock, if it shows that.
pub(super) fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name| headers.get(name)?.to_str().ok();
    let date = |name| httpdate::parse_http_date(text(name)?).ok();
    match text(RETRY_AFTER)?.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds.clamp(0.0, u32::MAX.into())).ok(),
        Err(_) => {
            date(RETRY_AFTER)?.duration_since(date(DATE).unwrap_or_else(SystemTime::now)).ok()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        for (text, seconds) in [
            ("120", Some(120)),
            ("99999999999999999999999", Some(u32::MAX.into())),
            ("Sat, 02 Jan 2027 10:00:30 GMT", Some(30)),
            ("Sat, 02 Jan 2027 09:00:00 GMT", None),
            ("-1", Some(0)),
            ("NaN", None),
            ("soon", None),
        ] {
            let headers = [(RETRY_AFTER, text), (DATE, "Sat, 02 Jan 2027 10:00:00 GMT")];
            let headers =
                headers.into_iter().map(|(name, it)| (name, it.parse().unwrap())).collect();
            assert_eq!(retry_after(&headers), seconds.map(Duration::from_secs), "{text}");
        }
    }
}

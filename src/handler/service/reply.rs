//! What a program or a server answers.

use base64::Engine;
use foldhash::HashMap;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

use super::Request;
use crate::config::{Secrets, parse_duration};
use crate::model::{Failure, FailureKind};
use crate::record::Format;

/// Eight times what Kafka takes by default.
pub(in crate::handler) const MAX_REPLY_BYTES: usize = 8 << 20;

pub(in crate::handler) fn too_long() -> Failure {
    Failure::retry("the answer is longer than the limit of 8 MiB")
}

/// Both lists name records by their index in the call, in rising order.
#[derive(Debug, Default, PartialEq, Eq)]
pub(in crate::handler) struct Reply {
    pub failed: Vec<(usize, Failure)>,
    /// For the job's `output`. `None` is a tombstone.
    pub values: Vec<(usize, Option<Vec<u8>>)>,
    /// The call was not made after all, through nobody's fault.
    pub is_unsent: bool,
}

impl Reply {
    /// From all that a successful `exec` call printed, or a response's body.
    pub fn of_body(
        request: Request<'_>,
        body: Vec<u8>,
        secrets: &Secrets,
    ) -> Result<Self, Failure> {
        if body.is_empty() || !request.wants_values() {
            Ok(Self::default())
        } else if request.single().is_some() {
            Ok(Self { values: vec![(0, Some(body))], ..Self::default() })
        } else {
            let answer = Answer::parse(&body).filter(|answer| answer.records.is_some());
            answer.ok_or_else(|| malformed(BATCH_FORM))?.reply_to(request, secrets)
        }
    }
}

const BATCH_FORM: &str = r#"to a batch must be like {"records":[{"id":"…","value":…}]}"#;

fn malformed(rule: &str) -> Failure {
    Failure::retry(format_args!("the answer {rule}"))
}

/// Tells a null from a missing field.
fn present<'de, D: Deserializer<'de>>(field: D) -> Result<Option<Box<RawValue>>, D::Error> {
    Deserialize::deserialize(field).map(Some)
}

/// An answer in JSON. Its fields are judged only once it is known to be one.
#[derive(Deserialize)]
pub(in crate::handler) struct Answer {
    pub id: Option<String>,
    pub status: Option<Value>,
    error: Option<Value>,
    after: Option<Value>,
    #[serde(default, deserialize_with = "present")]
    value: Option<Box<RawValue>>,
    value_base64: Option<Value>,
    records: Option<Box<RawValue>>,
}

impl Answer {
    pub fn parse(text: &[u8]) -> Option<Self> {
        // serde would also fill the fields from an array.
        text.trim_ascii_start().starts_with(b"{").then(|| serde_json::from_slice(text).ok())?
    }

    fn failure(&self, secrets: &Secrets) -> Result<Option<Failure>, Failure> {
        let kind = match self.status.as_ref().map(|status| status.as_str().unwrap_or_default()) {
            None if self.error.is_some() => FailureKind::Retry,
            None | Some("done") => return Ok(None),
            Some("retry") => FailureKind::Retry,
            Some("reject") => FailureKind::Reject,
            Some("unavailable") => FailureKind::Unavailable,
            Some(_) => {
                return Err(malformed("needs the status done, retry, reject or unavailable"));
            }
        };
        let message = match &self.error {
            None => "the handler named no error".to_owned(),
            Some(error) => error.as_str().map_or_else(|| error.to_string(), str::to_owned),
        };
        let after = self.after.as_ref().map(|after| {
            let after = after.as_str().and_then(parse_duration);
            after.ok_or_else(|| malformed("needs a duration like \"30s\" as `after`"))
        });
        Ok(Some(
            Failure::new(kind, secrets.redact(&message))
                .after(after.transpose()?.unwrap_or_default()),
        ))
    }

    /// As in the envelope, a string stands for its text unless the job's values are JSON.
    fn value(&self, format: Format) -> Result<Option<Option<Vec<u8>>>, Failure> {
        if let Some(text) = &self.value_base64 {
            let decode = |text| base64::engine::general_purpose::STANDARD.decode(text).ok();
            let bytes = text
                .as_str()
                .and_then(decode)
                .ok_or_else(|| malformed("has a broken `value_base64`"))?;
            return Ok(Some(Some(bytes)));
        }
        Ok(Some(match self.value.as_deref().map(RawValue::get) {
            None => return Ok(None),
            Some("null") => None,
            Some(json) if format == Format::Bytes && json.starts_with('"') => {
                let text: String = serde_json::from_str(json)
                    .map_err(|_| malformed("has a `value` that is not Unicode"))?;
                Some(text.into())
            }
            Some(json) => Some(json.into()),
        }))
    }

    fn add_to(
        &self,
        reply: &mut Reply,
        index: usize,
        request: Request<'_>,
        secrets: &Secrets,
    ) -> Result<(), Failure> {
        match self.failure(secrets)? {
            Some(failure) => reply.failed.push((index, failure)),
            None if request.wants_values() => {
                reply.values.extend(self.value(request.format())?.map(|value| (index, value)));
            }
            None => {}
        }
        Ok(())
    }

    /// Whatever is unclear fails the whole call, so that no record is finished by mistake.
    pub fn reply_to(&self, request: Request<'_>, secrets: &Secrets) -> Result<Reply, Failure> {
        let mut reply = Reply::default();
        if request.single().is_some() {
            return self.add_to(&mut reply, 0, request, secrets).map(|()| reply);
        }
        let listed = self.records.as_deref().map_or("[]", RawValue::get);
        let listed: Vec<Self> = serde_json::from_str(listed).map_err(|_| malformed(BATCH_FORM))?;
        if request.wants_values() && (self.value.is_some() || self.value_base64.is_some()) {
            return Err(malformed(BATCH_FORM));
        }
        let usual = self.failure(secrets)?;
        if listed.is_empty() {
            return usual.map_or(Ok(reply), Err);
        }
        let mut by_id: HashMap<_, _> =
            listed.iter().map(|it| (it.id.as_deref().unwrap_or_default(), it)).collect();
        let has_repeats = by_id.len() < listed.len();
        for (index, record) in request.records.iter().enumerate() {
            match by_id.remove(record.id().as_str()) {
                Some(own) if usual.is_none() || own.status.is_some() => {
                    own.add_to(&mut reply, index, request, secrets)?
                }
                _ => reply.failed.extend(usual.clone().map(|failure| (index, failure))),
            }
        }
        if has_repeats || !by_id.is_empty() {
            return Err(malformed("lists a record twice, or one that is not in its batch"));
        }
        Ok(reply)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::handler::service::Framing;
    use crate::model::Stream;
    use crate::record::Record;

    fn reply(format: Format, is_batch: bool, answer: &str) -> Result<Reply, Failure> {
        let framing =
            Framing::new(&Stream::new("g", &Default::default(), 0, format), is_batch, true);
        let records = [0, 1, 2].map(|offset| Record::at(offset, None));
        let secrets = Secrets::from_iter(["hunter2"]);
        Answer::parse(answer.as_bytes()).unwrap().reply_to(framing.request(&records), &secrets)
    }

    #[test]
    fn a_value_mirrors_the_envelope() {
        for (format, field, value) in [
            (Format::Bytes, r#""value":"a\nb""#, Some(&b"a\nb"[..])),
            (Format::Json, r#""value":"a""#, Some(b"\"a\"")),
            (Format::Bytes, r#""value":{"n":1.10}"#, Some(br#"{"n":1.10}"#)),
            (Format::Json, r#""value_base64":"/w==""#, Some(b"\xff")),
            (Format::Json, r#""value":null"#, None),
        ] {
            let values = reply(format, false, &format!("{{{field}}}")).unwrap().values;
            assert_eq!(values, [(0, value.map(<[u8]>::to_vec))]);
        }
        assert_eq!(reply(Format::Json, false, r#"{"status":"done"}"#), Ok(Reply::default()));
    }

    #[test]
    fn listed_records_differ_from_the_rest_of_their_batch() {
        let answer = r#"{"status":"retry","error":"hunter2","after":"30s","records":[
            {"id":"/0/2","status":"reject","error":{"code":7}},{"id":"/0/0","status":"done","value":1},{"id":"/0/1","value":2}]}"#;
        let later = Failure::retry("[redacted]").after(Duration::from_secs(30));
        let failed = vec![(1, later), (2, Failure::reject(r#"{"code":7}"#))];
        assert_eq!(
            reply(Format::Json, true, answer),
            Ok(Reply { failed, values: vec![(0, Some("1".into()))], is_unsent: false })
        );
    }

    #[test]
    fn an_unclear_answer_finishes_nothing() {
        for answer in [
            r#"{"status":"ok"}"#,
            r#"{"status":200}"#,
            r#"{"status":"retry","after":30}"#,
            r#"{"status":"done","value":[1,2,3]}"#,
            r#"{"status":"done","records":{}}"#,
            r#"{"status":"done","records":[{"status":"reject"}]}"#,
            r#"{"status":"done","records":[{"id":"/0/7","status":"reject"}]}"#,
            r#"{"status":"done","records":[{"id":"/0/1","status":"reject"},{"id":"/0/1"}]}"#,
        ] {
            let failure = reply(Format::Json, true, answer).unwrap_err();
            assert!(
                failure.kind() == FailureKind::Retry && failure.message().starts_with("the answer")
            );
        }
    }

    #[test]
    fn a_damaged_answer_names_each_record_at_most_once_and_in_order() {
        let samples = [
            r#"{"id":"b","status":"retry","after":"30s","records":[{"id":"/0/2","status":"done","value":"a"},{"id":"/0/0","error":{}}]}"#,
            r#"{"status":"done","records":[{"id":"/0/1","value_base64":"/w=="},{"id":"/0/0","status":"reject"}]}"#,
            r#"{"id":"/0/0","status":"done","value":null}"#,
        ];
        crate::fuzz::fuzz_text(&samples, |text| {
            let is_answer = Answer::parse(text.as_bytes()).is_some();
            for is_batch in [false, true].into_iter().filter(|_| is_answer) {
                let Ok(Reply { failed, values, .. }) = reply(Format::Bytes, is_batch, text) else {
                    continue;
                };
                assert!(
                    failed.is_sorted_by(|a, b| a.0 < b.0) && values.is_sorted_by(|a, b| a.0 < b.0)
                );
                assert!(values.iter().all(|(index, _)| failed.iter().all(|it| it.0 != *index)));
                let indices = failed.iter().map(|it| it.0).chain(values.iter().map(|it| it.0));
                assert!(indices.max() < Some(if is_batch { 3 } else { 1 }));
            }
            is_answer
        });
    }
}

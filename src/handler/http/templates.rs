//! Expressions in a request's path, query and headers. Their results stay text.

use hyper::Uri;
use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::settings::Refusal;
use crate::expression::{Expression, Template};
use crate::model::Failure;
use crate::record::{Note, Record};

/// All but RFC 3986's unreserved characters.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// Common servers refuse longer lines.
const LONGEST_FILLING: usize = 8000;

#[derive(Clone)]
pub(super) struct Templates {
    /// The path and the query, if they hold an expression.
    pub target: Option<Template>,
    pub headers: Vec<(HeaderName, Template)>,
}

impl Templates {
    pub const MALFORMED: Refusal = (
        "holds braces with no valid expression in them",
        "write CEL like {value.id}; in a header {{ and }} are plain braces, and in a URL %7B and %7D",
    );
    pub const IN_HOST: Refusal = ("has an expression in its host", "use a job for each host");

    /// Returns the URL with a letter for each expression, and the template of its target.
    pub fn split_url(url: &str) -> Result<(String, Option<Template>), Refusal> {
        let mut template = Template::parse(url).ok_or(Self::MALFORMED)?;
        let (plain, first) = (template.texts.join("x"), &mut template.texts[0]);
        if template.expressions.is_empty() {
            return Ok((plain, None));
        }
        let host = first.find("://").ok_or(Self::IN_HOST)? + 3;
        let target = &first[host + first[host..].find(['/', '?']).ok_or(Self::IN_HOST)?..];
        *first = format!("{}{target}", if target.starts_with('?') { "/" } else { "" });
        Ok((plain, Some(template)))
    }

    pub fn set_header(&mut self, name: &HeaderName, template: Template) {
        self.headers.retain(|(other, _)| other != name);
        self.headers.extend((!template.expressions.is_empty()).then(|| (name.clone(), template)));
    }

    pub fn expressions(&self) -> Vec<Expression> {
        let all = self.target.iter().chain(self.headers.iter().map(|(_, template)| template));
        all.flat_map(|template| template.expressions.clone()).collect()
    }

    /// Sets the headers, and returns the target if it varies.
    pub fn fill(&self, record: &Record, headers: &mut HeaderMap) -> Result<Option<Uri>, Failure> {
        let Some(Note::Fillings(fillings)) = record.note() else { return Ok(None) };
        let mut fillings = fillings.iter();
        let mut next = || {
            let long = || {
                Failure::reject(format_args!(
                    "an expression in braces gives over {LONGEST_FILLING} bytes"
                ))
            };
            fillings.next().filter(|it| it.len() <= LONGEST_FILLING).ok_or_else(long)
        };
        let in_target = |target: &mut String| {
            let filling = next()?;
            // A server would take these to mean another folder, also if they were escaped.
            let is_astray = filling.trim_matches('.').is_empty()
                || filling.split(['/', '\\']).any(|it| it == "..");
            if is_astray && !target.contains('?') {
                return Err(Failure::reject(
                    "an expression in the URL's path gives nothing, only dots, or `..`",
                ));
            }
            target.extend(utf8_percent_encode(filling, ESCAPED));
            Ok(())
        };
        let target = self.target.as_ref().map(|template| template.join(in_target)).transpose()?;
        for (name, template) in &self.headers {
            let text = template.join(|text| next().map(|filling| *text += filling))?;
            let unfit = |_| {
                Failure::reject(format_args!("the header `{name}` would hold a control character"))
            };
            let mut value = HeaderValue::from_bytes(text.as_bytes()).map_err(unfit)?;
            value.set_sensitive(template.texts.iter().any(|text| !text.is_empty()));
            headers.insert(name, value);
        }
        target
            .map(|target| target.parse().map_err(|_| Failure::reject("the URL would be too long")))
            .transpose()
    }
}

//! Text with expressions in braces.

use super::Expression;

#[derive(Clone, Debug)]
pub(crate) struct Template {
    /// One before each expression, and one after the last.
    pub texts: Vec<String>,
    pub expressions: Vec<Expression>,
}

impl Template {
    /// `{{` and `}}` stand for braces. The error quotes nothing, since the text may hold a secret.
    pub fn parse(mut rest: &str) -> Option<Self> {
        let (mut texts, mut expressions, mut text) = (Vec::new(), Vec::new(), String::new());
        while let Some(at) = rest.find(['{', '}']) {
            let (brace, after) = rest[at..].split_at(1);
            text += &rest[..at];
            if let Some(after) = after.strip_prefix(brace) {
                (text, rest) = (text + brace, after);
                continue;
            }
            // An expression can hold braces itself, so it ends at the first one that completes it.
            let mut ends = after.match_indices('}').take(if brace == "{" { 16 } else { 0 });
            let (end, expression) =
                ends.find_map(|(end, _)| Some((end, Expression::compile(&after[..end]).ok()?)))?;
            texts.push(std::mem::take(&mut text));
            expressions.push(expression);
            rest = &after[end + 1..];
        }
        texts.push(text + rest);
        Some(Self { texts, expressions })
    }

    /// `fill` gets the text so far, and appends the next expression's.
    pub fn join<E>(&self, mut fill: impl FnMut(&mut String) -> Result<(), E>) -> Result<String, E> {
        let mut joined = self.texts[0].clone();
        for text in &self.texts[1..] {
            fill(&mut joined)?;
            joined += text;
        }
        Ok(joined)
    }
}

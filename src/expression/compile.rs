//! From text to a tree in which each path, such as `value.a.b`, is one variable.

use std::sync::Arc;

use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, operators};
use cel::common::types::{CelBytes, DYN_TYPE};
use cel::common::value::CowVal;
use cel::{Env, ExecutionError, IdedExpr, RuntimeOptions, extensions};

use super::{Compiled, Expression, values};

const LONGEST: usize = 8192;
/// Of all loops together, for one record.
const MOST_ITERATIONS: u64 = 1_000_000;
/// The library evaluates by recursion.
const MOST_DEPTH: usize = 64;

/// The library bounds loops only where it converts their result to a type that loses numbers' digits.
/// So this function, which no expression can spell, first turns the result into JSON.
const TO_JSON: &str = "#json";

thread_local! {
    /// Each evaluation counts a reference to it, over which threads would contend.
    pub(super) static ENV: Arc<Env> = environment().into();
}

fn environment() -> Env {
    let mut env = Env::stdlib().with_optional_support(true);
    for extension in [
        extensions::bindings,
        extensions::lists,
        extensions::math,
        extensions::sets,
        extensions::strings,
        extensions::two_var_comprehensions,
    ] {
        env.add_extension(extension).expect("the library's extensions fit together");
    }
    env.add_overload(TO_JSON, TO_JSON, vec![DYN_TYPE], |arguments| {
        let mut json = Vec::new();
        values::append(&*arguments[0], &mut json)
            .map_err(|why| ExecutionError::function_error("result", why))?;
        Ok(CowVal::owned(CelBytes::from(json)))
    })
    .expect("its name is new");
    let options = RuntimeOptions::default().with_max_iterations(MOST_ITERATIONS);
    env.set_options(options.with_interrupt_check_frequency(32));
    env
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Root {
    Value,
    Key,
    Headers,
    Topic,
    Partition,
    Offset,
    Timestamp,
    Id,
}

const ROOTS: [(&str, Root); 8] = [
    ("value", Root::Value),
    ("key", Root::Key),
    ("headers", Root::Headers),
    ("topic", Root::Topic),
    ("partition", Root::Partition),
    ("offset", Root::Offset),
    ("timestamp", Root::Timestamp),
    ("id", Root::Id),
];

/// What is wanted of a path. Only its value costs as much as all that lies under it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Question {
    Value,
    /// Its value, if it is there.
    Optional,
    IsThere,
    /// For a comparison with null: null, or anything else.
    Nullness,
}

pub(super) struct Path {
    /// The variable that stands for it. No expression can spell it.
    pub name: String,
    pub root: Root,
    pub fields: Vec<String>,
    pub asks: Question,
}

impl Path {
    pub fn shown(&self) -> String {
        let root = ROOTS.iter().find(|(_, root)| *root == self.root).map_or("", |(name, _)| name);
        self.fields.iter().fold(root.to_owned(), |text, field| format!("{text}.{field}"))
    }
}

/// How a result becomes JSON. What is only passed on never becomes a CEL value.
pub(super) enum Form {
    /// The path with this index, and the same as it is computed.
    Copied(usize, Box<Form>),
    Object(Vec<(String, Form)>),
    /// A condition, and its two branches.
    Choice(Box<[Form; 3]>),
    Computed(IdedExpr),
    /// It may loop, and gives the bytes of JSON.
    Bounded(IdedExpr),
}

#[derive(Default)]
pub(super) struct Compiler {
    paths: Vec<Path>,
    /// The variables of the loops around the part being read.
    bound: Vec<String>,
    has_loops: bool,
}

fn string_of(expression: &IdedExpr) -> Option<&str> {
    if let Expr::Literal(LiteralValue::String(text)) = &expression.expr { Some(text) } else { None }
}

impl Compiler {
    pub fn compile(&mut self, text: &str) -> Result<Form, String> {
        if text.len() > LONGEST {
            return Err(format!("is longer than {LONGEST} bytes"));
        }
        let program = ENV.with(|env| env.compile(text)).map_err(|refused| {
            let (line, column) = refused.errors.first().map_or((1, 1), |error| error.pos);
            let line = if line > 1 { format!("line {line}, ") } else { String::new() };
            format!("is no valid CEL, at its {line}column {column}")
        })?;
        let mut tree = program.expression().clone();
        self.has_loops = false;
        self.rewrite(&mut tree, 0)?;
        Ok(self.form_of(tree))
    }

    pub fn finish(self, form: Form) -> Expression {
        Expression(Arc::new(Compiled { form, paths: self.paths }))
    }

    fn path_of(&self, expression: &IdedExpr) -> Option<(Root, Vec<String>)> {
        let (operand, field) = match &expression.expr {
            Expr::Ident(name) if !self.bound.contains(name) => {
                return ROOTS
                    .iter()
                    .find(|(it, _)| it == name)
                    .map(|(_, root)| (*root, Vec::new()));
            }
            Expr::Select(select) if !select.test => (&*select.operand, select.field.as_str()),
            Expr::Call(call) if call.func_name == operators::INDEX => {
                (&call.args[0], string_of(&call.args[1])?)
            }
            _ => return None,
        };
        self.field_of(operand, field)
    }

    fn field_of(&self, operand: &IdedExpr, field: &str) -> Option<(Root, Vec<String>)> {
        let (root, mut fields) =
            self.path_of(operand).filter(|it| matches!(it.0, Root::Value | Root::Key))?;
        fields.push(field.to_owned());
        Some((root, fields))
    }

    fn variable(&mut self, (root, fields): (Root, Vec<String>), asks: Question) -> Expr {
        let name = format!("#{}", self.paths.len());
        self.paths.push(Path { name: name.clone(), root, fields, asks });
        Expr::Ident(name)
    }

    fn rewrite(&mut self, expression: &mut IdedExpr, depth: usize) -> Result<(), String> {
        if depth > MOST_DEPTH {
            return Err(format!("is nested more than {MOST_DEPTH} levels deep"));
        }
        let (path, asks) = match &expression.expr {
            Expr::Select(select) if select.test => {
                (self.field_of(&select.operand, &select.field), Question::IsThere)
            }
            Expr::Call(call) if call.func_name == operators::OPT_SELECT => (
                string_of(&call.args[1]).and_then(|it| self.field_of(&call.args[0], it)),
                Question::Optional,
            ),
            _ => (self.path_of(expression), Question::Value),
        };
        if let Some(path) = path {
            expression.expr = self.variable(path, asks);
            return Ok(());
        }
        let (outer, mut parts) = (self.bound.len(), Vec::new());
        match &mut expression.expr {
            Expr::Ident(name)
                if !self.bound.contains(name)
                    && ENV.with(|env| env.types().find_type(name).is_none()) =>
            {
                let known = ROOTS.map(|(name, _)| name).join("`, `");
                return Err(format!(
                    "names `{name}`, which is none of `{known}`; text needs 'quotes'"
                ));
            }
            Expr::Call(call)
                if [operators::EQUALS, operators::NOT_EQUALS].contains(&&*call.func_name)
                    && call.args[1].expr == Expr::Literal(LiteralValue::Null)
                    && let Some(path) = self.path_of(&call.args[0]) =>
            {
                call.args[0].expr = self.variable(path, Question::Nullness)
            }
            Expr::Call(call) => {
                let name = &call.func_name;
                let is_known = |name: &str| ENV.with(|env| env.function(name).is_some());
                let target = call.target.as_deref_mut();
                let is_qualified = target.as_ref().is_some_and(|it| matches!(&it.expr, Expr::Ident(space) if is_known(&format!("{space}.{name}"))));
                let is_plain = name.starts_with(char::is_alphabetic) && !name.contains('@');
                if name == "distinct" {
                    return Err("calls `distinct`, whose time has no bound".into());
                } else if is_plain && !is_qualified && !is_known(name) {
                    return Err(format!("calls `{name}`, which is no function"));
                }
                parts.extend(target.filter(|_| !is_qualified).into_iter().chain(&mut call.args));
            }
            Expr::Comprehension(it) => {
                self.has_loops = true;
                self.rewrite(&mut it.iter_range, depth + 1)?;
                self.rewrite(&mut it.accu_init, depth + 1)?;
                self.bound
                    .extend([&it.iter_var, &it.accu_var].into_iter().chain(&it.iter_var2).cloned());
                parts.extend([&mut it.loop_cond, &mut it.loop_step, &mut it.result]);
            }
            Expr::List(list) => parts.extend(&mut list.elements),
            Expr::Map(map) => {
                for entry in &mut map.entries {
                    if let EntryExpr::MapEntry(entry) = &mut entry.expr {
                        parts.extend([&mut entry.key, &mut entry.value]);
                    }
                }
            }
            Expr::Select(select) => parts.push(&mut select.operand),
            Expr::Struct(_) => return Err("builds a message; use a map".into()),
            _ => {}
        }
        parts.into_iter().try_for_each(|part| self.rewrite(part, depth + 1))?;
        self.bound.truncate(outer);
        Ok(())
    }

    fn form_of(&self, expression: IdedExpr) -> Form {
        let field = |entry: &EntryExpr| match entry {
            EntryExpr::MapEntry(it) if !it.optional => {
                Some((string_of(&it.key)?.to_owned(), self.form_of(it.value.clone())))
            }
            _ => None,
        };
        let is_distinct = |fields: &Vec<(String, Form)>| {
            fields
                .iter()
                .enumerate()
                .all(|(at, it)| fields[..at].iter().all(|earlier| earlier.0 != it.0))
        };
        let special = match &expression.expr {
            Expr::Ident(name) => {
                let path = self
                    .paths
                    .iter()
                    .position(|path| path.name == *name && path.asks == Question::Value);
                path.map(|path| Form::Copied(path, Form::Computed(expression.clone()).into()))
            }
            Expr::Map(map) => {
                let fields: Option<Vec<_>> =
                    map.entries.iter().map(|entry| field(&entry.expr)).collect();
                fields.filter(is_distinct).map(Form::Object)
            }
            Expr::Call(call) if call.func_name == operators::CONDITIONAL => {
                Some(Form::Choice([0, 1, 2].map(|at| self.form_of(call.args[at].clone())).into()))
            }
            _ => None,
        };
        special.unwrap_or_else(|| {
            if !self.has_loops {
                return Form::Computed(expression);
            }
            let (id, args) = (expression.id, vec![expression]);
            Form::Bounded(IdedExpr {
                id,
                expr: Expr::Call(CallExpr { func_name: TO_JSON.into(), target: None, args }),
            })
        })
    }
}

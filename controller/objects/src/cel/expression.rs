//! CEL expressions that can neither hang nor crash the program that runs them.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, LazyLock};

use cel::common::types::{
    CelBool, CelDouble, CelInt, CelList, CelMap, CelMapKey, CelNull, CelString,
};
use cel::common::value::{CowVal, Val};
use cel::{Context, Env, ExecutionError, IdedExpr};
use serde_json::Value;

use super::cost;
use super::meter::{MAX_DEPTH, Meter};

/// Parsing is slow, and happens again at each start.
const MAX_SOURCE_BYTES: usize = 4096;
/// The parser and the interpreter recurse with large frames. Only what is touched becomes resident.
const STACK_BYTES: usize = 64 << 20;
/// An error of the crate may print a whole value.
const MAX_ERROR_BYTES: usize = 300;

static ENV: LazyLock<Result<Arc<Env>, String>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    let declared = cel::extensions::strings(&mut env).and_then(|()| cost::declare(&mut env));
    declared.map(|()| Arc::new(env)).map_err(|error| error.to_string())
});

#[derive(Debug)]
pub(crate) struct Expression {
    pub source: String,
    metered: IdedExpr,
}

/// On a thread of its own, which has a deep stack and a full budget, and takes any panic with it.
fn apart<T: Send>(work: impl FnOnce() -> Result<T, String> + Send) -> Result<T, String> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().name("cel".into()).stack_size(STACK_BYTES);
        let running = thread.spawn_scoped(scope, work).map_err(|error| error.to_string())?;
        running.join().unwrap_or_else(|_| Err("the CEL library failed on it".into()))
    })
}

fn shortened(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(MAX_ERROR_BYTES));
    text
}

/// The name under which a policy's variable is bound.
pub(super) fn variable(name: &str) -> String {
    format!("variables.{name}")
}

impl Expression {
    pub(crate) fn compile(
        source: &str,
        inputs: &[&str],
        variables: &[String],
    ) -> Result<Self, String> {
        if source.len() > MAX_SOURCE_BYTES {
            return Err(format!("it is longer than {MAX_SOURCE_BYTES} bytes; use `variables`"));
        }
        apart(|| {
            let parser = ENV.clone()?.parser().max_recursion_depth(MAX_DEPTH as u16);
            let mut metered = parser.parse(source).map_err(|failed| {
                let first = failed.errors.first();
                let said = first.map(|it| format!("{}:{}: {}", it.pos.0, it.pos.1, it.msg));
                shortened(said.unwrap_or_default())
            })?;
            Meter::new(inputs, variables).rewrite(&mut metered)?;
            Ok(Self { source: source.trim().to_owned(), metered })
        })
    }
}

/// The values that expressions see. All that run in one scope share one budget.
pub(crate) struct Scope<'v> {
    context: Context<'v, 'v>,
    /// Why a variable has no value. That matters only to an expression that reads it.
    failed: BTreeMap<String, String>,
}

impl<'v> Scope<'v> {
    pub(crate) fn with<T: Send>(
        inputs: &[(&str, &'v Value)],
        work: impl FnOnce(&mut Self) -> T + Send,
    ) -> Result<T, String> {
        apart(|| {
            let context = Context::with_env(ENV.clone()?);
            let mut scope = Self { context, failed: BTreeMap::new() };
            inputs.iter().for_each(|(name, value)| scope.bind(name, value));
            Ok(work(&mut scope))
        })
    }

    /// Gives an input its value, or another. The budget goes on.
    pub(crate) fn bind(&mut self, name: &str, value: &'v Value) {
        self.context.add_variable_as_val(name, from_json(value));
    }

    pub(crate) fn define(&mut self, name: &str, expression: &Expression) {
        match self.evaluate(expression).map(CowVal::into_owned) {
            Ok(value) => self.context.add_variable_as_val(variable(name), value),
            Err(why) => drop(self.failed.insert(variable(name), why)),
        }
    }

    pub(crate) fn holds(&self, expression: &Expression) -> Result<bool, String> {
        let value = self.evaluate(expression)?;
        let truth = value.downcast_ref::<CelBool>().map(|truth| *truth.inner());
        truth.ok_or_else(|| format!("it gave a {}, not a bool", value.get_type().name()))
    }

    pub(crate) fn text(&self, expression: &Expression) -> Option<String> {
        Some(self.evaluate(expression).ok()?.downcast_ref::<CelString>()?.inner().to_owned())
    }

    fn evaluate<'e>(&'e self, expression: &'e Expression) -> Result<CowVal<'e, 'v>, String> {
        let outcome = cel::Value::resolve_val(&expression.metered, &self.context);
        // Whatever the outcome, since `||` and `&&` swallow errors.
        if cost::is_overspent() {
            return Err(format!("the policy's cost passed its limit of {}", cost::BUDGET));
        }
        outcome.map_err(|error| match &error {
            ExecutionError::NoSuchKey(key) => shortened(format!("no such key: {key}")),
            ExecutionError::UndeclaredReference(name) if self.failed.contains_key(&**name) => {
                shortened(format!("{name}: {}", self.failed[&**name]))
            }
            _ => shortened(error.to_string()),
        })
    }
}

fn from_json<'v>(value: &'v Value) -> Box<dyn Val + 'v> {
    match value {
        Value::Null => Box::new(CelNull),
        Value::Bool(truth) => Box::new(CelBool::from(*truth)),
        Value::Number(number) => match number.as_i64() {
            Some(whole) => Box::new(CelInt::from(whole)),
            None => Box::new(CelDouble::from(number.as_f64().unwrap_or(f64::NAN))),
        },
        Value::String(text) => Box::new(CelString::from(text.as_str())),
        Value::Array(items) => Box::new(CelList::from(Vec::from_iter(items.iter().map(from_json)))),
        Value::Object(fields) => {
            let fields = fields.iter().map(|(key, it)| (CelMapKey::from(&**key), from_json(it)));
            Box::new(CelMap::from(HashMap::from_iter(fields)))
        }
    }
}

//! Checks the names in a parsed expression, and rewrites it to pay for what it does.

use std::mem::take;

use cel::IdedExpr;
use cel::common::ast::{
    CallExpr, ComprehensionExpr, EntryExpr, Expr, ListExpr, LiteralValue, operators,
};

use super::cost;
use crate::text::{did_you_mean, quoted};

/// Each takes time and memory in proportion to its operands.
const LINEAR: &str = "size contains startsWith endsWith int uint double string bytes bool dyn type \
    charAt format lowerAscii upperAscii trim substring value hasValue or orValue";
/// Each may take the product of its operands.
const QUADRATIC: &str = "indexOf lastIndexOf join replace split";
const OF_OPTIONAL: &str = "of ofNonZeroValue none";
const TYPES: &str = "int uint double string bytes bool list map null_type type optional_type";
/// Levels of operators and calls. Evaluation recurses that deep.
pub(super) const MAX_DEPTH: usize = 48;
/// Where the standard macros gather a loop's result.
const ACCUMULATOR: &str = "@result";
const OPERANDS: &str = "@operands";

pub(super) struct Meter<'a> {
    /// Names whose values are plain JSON.
    inputs: &'a [&'a str],
    variables: &'a [String],
    locals: Vec<String>,
    depth: usize,
    steps: i64,
}

fn has(words: &str, word: &str) -> bool {
    words.split_whitespace().any(|known| known == word)
}

fn node(expr: Expr) -> IdedExpr {
    IdedExpr { id: 0, expr }
}

fn call(name: &str, args: Vec<IdedExpr>) -> IdedExpr {
    node(Expr::Call(CallExpr { func_name: name.to_owned(), target: None, args }))
}

fn number(number: i64) -> IdedExpr {
    node(Expr::Literal(LiteralValue::Int(number.into())))
}

fn is_named(expr: &IdedExpr, name: &str) -> bool {
    matches!(&expr.expr, Expr::Ident(ident) if ident == name)
}

impl<'a> Meter<'a> {
    pub(super) fn new(inputs: &'a [&'a str], variables: &'a [String]) -> Self {
        Self { inputs, variables, locals: Vec::new(), depth: 0, steps: 0 }
    }

    pub(super) fn rewrite(&mut self, expr: &mut IdedExpr) -> Result<(), String> {
        self.rewrite_within(expr)?;
        let is_free = match &expr.expr {
            // Their parts have paid. The crate also knows a loop's step by its shape.
            Expr::List(_) | Expr::Map(_) => true,
            Expr::Literal(literal) => {
                !matches!(literal, LiteralValue::String(_) | LiteralValue::Bytes(_))
            }
            Expr::Ident(name) => name == ACCUMULATOR,
            Expr::Call(call) => {
                call.func_name == operators::CONDITIONAL
                    || call.args.first().is_some_and(|first| is_named(first, ACCUMULATOR))
            }
            _ => false,
        };
        if !is_free {
            *expr = call(cost::VALUE, vec![take(expr)]);
        }
        Ok(())
    }

    /// Reaching into an input copies nothing, so only what is taken from it pays.
    fn rewrite_holder(&mut self, expr: &mut IdedExpr) -> Result<(), String> {
        if self.is_in_an_input(expr) { self.rewrite_within(expr) } else { self.rewrite(expr) }
    }

    fn is_in_an_input(&self, expr: &IdedExpr) -> bool {
        match &expr.expr {
            Expr::Ident(name) => self.inputs.contains(&&**name) && !self.locals.contains(name),
            Expr::Select(select) => self.is_in_an_input(&select.operand),
            Expr::Call(call) if call.func_name == operators::INDEX => {
                call.args.first().is_some_and(|holder| self.is_in_an_input(holder))
            }
            _ => false,
        }
    }

    fn is_global(&self, expr: &IdedExpr, name: &str) -> bool {
        is_named(expr, name) && !self.locals.iter().any(|local| local == name)
    }

    fn rewrite_within(&mut self, expr: &mut IdedExpr) -> Result<(), String> {
        (self.depth, self.steps) = (self.depth + 1, self.steps + 1);
        if self.depth > MAX_DEPTH {
            return Err(format!("it is nested more than {MAX_DEPTH} deep; use `variables`"));
        }
        match &mut expr.expr {
            Expr::Literal(_) => {}
            Expr::Ident(name) => self.check_name(name)?,
            Expr::Select(select)
                if !select.test && self.is_global(&select.operand, "variables") =>
            {
                let name = &select.field;
                if !self.variables.contains(name) {
                    let hint = did_you_mean(name, self.variables.iter().map(String::as_str));
                    return Err(format!(
                        "no variable {} is declared before it{hint}",
                        quoted(name)
                    ));
                }
                expr.expr = Expr::Ident(super::expression::variable(name));
            }
            Expr::Select(select) => self.rewrite_holder(&mut select.operand)?,
            Expr::List(list) => list.elements.iter_mut().try_for_each(|it| self.rewrite(it))?,
            Expr::Map(map) => {
                for entry in &mut map.entries {
                    let EntryExpr::MapEntry(entry) = &mut entry.expr else {
                        return Err("a map holds `key: value` pairs".into());
                    };
                    self.rewrite(&mut entry.key)?;
                    self.rewrite(&mut entry.value)?;
                }
            }
            Expr::Call(call) => *expr = self.rewrite_call(take(call))?,
            Expr::Comprehension(each) => self.rewrite_loop(each)?,
            Expr::Struct(_) | Expr::Unspecified => {
                return Err("Skerry does not support message literals".into());
            }
        }
        self.depth -= 1;
        Ok(())
    }

    fn check_name(&self, name: &String) -> Result<(), String> {
        if self.locals.contains(name) || self.inputs.contains(&&**name) || has(TYPES, name) {
            return Ok(());
        }
        Err(match &**name {
            "authorizer" => "Skerry does not support `authorizer`; test `request.userInfo`".into(),
            "params" => "`params` needs a spec.paramKind".into(),
            "variables" => "write a variable as `variables.NAME`".into(),
            _ => {
                let hint = did_you_mean(name, self.inputs.iter().copied());
                format!("undeclared reference to {}{hint}", quoted(name))
            }
        })
    }

    fn rewrite_call(&mut self, mut it: CallExpr) -> Result<IdedExpr, String> {
        let name = it.func_name.clone();
        let of_optional = has(OF_OPTIONAL, &name)
            && it.target.as_ref().is_some_and(|target| self.is_global(target, "optional"));
        let is_operator = name.contains(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let is_quadratic = has(QUADRATIC, &name) && it.target.is_some();
        if !(of_optional || is_operator || is_quadratic || has(LINEAR, &name) || name == "matches")
        {
            let known = LINEAR.split_whitespace().chain(QUADRATIC.split_whitespace());
            let hint = did_you_mean(&name, known.chain(["matches"]));
            let (name, count) = (quoted(&name), it.args.len());
            return Err(format!("Skerry has no function {name} with {count} arguments{hint}"));
        }
        if let Some(target) = it.target.as_mut().filter(|_| !of_optional) {
            self.rewrite(target)?;
        }
        for (at, arg) in it.args.iter_mut().enumerate() {
            match at == 0 && name == operators::INDEX {
                true => self.rewrite_holder(arg)?,
                false => self.rewrite(arg)?,
            }
        }
        if name != "matches" && !is_quadratic {
            return Ok(node(Expr::Call(it)));
        }
        let operands = it.target.map(|target| *target).into_iter().chain(it.args).collect();
        Ok(if is_quadratic { paid_ahead(name, operands) } else { call(cost::MATCHES, operands) })
    }

    fn rewrite_loop(&mut self, each: &mut ComprehensionExpr) -> Result<(), String> {
        self.rewrite(&mut each.iter_range)?;
        self.rewrite(&mut each.accu_init)?;
        let (outer, before) = (self.locals.len(), self.steps);
        self.locals.extend([each.accu_var.clone(), each.iter_var.clone()]);
        for part in [&mut each.loop_cond, &mut each.loop_step, &mut each.result] {
            self.rewrite(part)?;
        }
        self.locals.truncate(outer);
        // Paid ahead, because a step that fails pays for nothing and may not end the loop.
        let body = number(self.steps - before);
        each.iter_range = call(cost::RANGE, vec![take(&mut each.iter_range), body]);
        Ok(())
    }
}

/// A method call whose operands are gathered, and paid for, before it runs. CEL binds a name with
/// a loop over nothing.
fn paid_ahead(name: String, operands: Vec<IdedExpr>) -> IdedExpr {
    let gathered = || node(Expr::Ident(OPERANDS.to_owned()));
    let operand = |at: usize| call(operators::INDEX, vec![gathered(), number(at as i64)]);
    let (target, args) = (Some(Box::new(operand(0))), (1..operands.len()).map(operand).collect());
    node(Expr::Comprehension(Box::new(ComprehensionExpr {
        iter_range: node(Expr::List(ListExpr::default())),
        iter_var: OPERANDS.to_owned(),
        iter_var2: None,
        accu_var: OPERANDS.to_owned(),
        accu_init: call(cost::PRODUCT, vec![node(Expr::List(ListExpr::new(operands)))]),
        loop_cond: node(Expr::Literal(LiteralValue::Boolean(false.into()))),
        loop_step: gathered(),
        result: node(Expr::Call(CallExpr { func_name: name, target, args })),
    })))
}

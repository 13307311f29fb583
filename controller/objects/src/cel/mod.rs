//! The expressions of a ValidatingAdmissionPolicy: compiled once, and run on each write it matches.

mod cost;
mod expression;
mod meter;

use serde_json::Value;

pub(crate) use self::expression::{Expression, Scope};
use crate::Problem;
use crate::problem::{Field, Report};

/// Of conditions, of variables and of validations. It is Kubernetes' limit on the first.
const MAX_EXPRESSIONS: usize = 64;
/// Kubernetes' limit on what a `messageExpression` gives.
const MAX_MESSAGE_BYTES: usize = 5 * 1024;
const INPUTS: [&str; 5] = ["object", "oldObject", "request", "namespaceObject", "params"];

#[derive(Debug)]
pub struct Checks {
    conditions: Vec<Expression>,
    variables: Vec<(String, Expression)>,
    validations: Vec<Validation>,
}

#[derive(Debug)]
struct Validation {
    test: Expression,
    message: Option<String>,
    message_expression: Option<Expression>,
    reason: Option<String>,
}

/// Null stands for what is absent.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub object: &'a Value,
    pub old_object: &'a Value,
    pub request: &'a Value,
    pub namespace: &'a Value,
    pub params: &'a Value,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Finding {
    /// A validation is false.
    Violation { message: String, reason: Option<String> },
    /// An expression has no answer, and the policy's `failurePolicy` decides.
    Error(String),
}

impl Checks {
    pub fn compile(policy: &Value) -> Result<Self, Vec<Problem>> {
        let mut report = Report::default();
        let checks = Self::read(&Field::root(policy).get("spec"), &mut report);
        if report.errors.is_empty() { Ok(checks) } else { Err(report.errors) }
    }

    /// Leaves out what it reports.
    pub(crate) fn read(spec: &Field, report: &mut Report) -> Self {
        let inputs = &INPUTS[..INPUTS.len() - usize::from(!spec.get("paramKind").is_set())];
        let [conditions, variables, validations] = ["matchConditions", "variables", "validations"]
            .map(|name| {
                report.at_most_items(&spec.get(name), MAX_EXPRESSIONS);
                spec.get(name).items().take(MAX_EXPRESSIONS)
            });
        let mut compile = |field: Field, variables: &[String]| {
            report.require(&field).then_some(())?;
            let compiled = Expression::compile(field.text(), inputs, variables);
            compiled
                .map_err(|why| report.invalid(&field, format!("compilation failed: {why}")))
                .ok()
        };
        let conditions = conditions.filter_map(|it| compile(it.get("expression"), &[])).collect();
        let mut names = Vec::new();
        let variables = variables.filter_map(|variable| {
            let (name, compiled) =
                (variable.get("name").text(), compile(variable.get("expression"), &names));
            names.push(name.to_owned());
            Some((name.to_owned(), compiled?))
        });
        let variables = variables.collect();
        let validations = validations.filter_map(|it| {
            let text = |name| it.find(name).map(|field| field.text().trim().to_owned());
            Some(Validation {
                message_expression: it.find("messageExpression").and_then(|it| compile(it, &names)),
                test: compile(it.get("expression"), &names)?,
                message: text("message"),
                reason: text("reason"),
            })
        });
        Self { conditions, variables, validations: validations.collect() }
    }

    pub fn judge(&self, inputs: Inputs) -> Vec<Finding> {
        let Inputs { object, old_object, request, namespace, params } = inputs;
        let is_secret =
            |object: &&Value| object["apiVersion"] == "v1" && object["kind"] == "Secret";
        let discreet = [object, old_object, params].iter().any(is_secret);
        let inputs = Vec::from_iter(
            INPUTS.into_iter().zip([object, old_object, request, namespace, params]),
        );
        Scope::with(&inputs, |scope| self.findings(scope, discreet))
            .unwrap_or_else(|why| vec![Finding::Error(why)])
    }

    /// The cause of an error can quote operands, so it is left out where they call for discretion.
    fn findings(&self, scope: &mut Scope, discreet: bool) -> Vec<Finding> {
        let error = |expression: &Expression, why: String| {
            let why =
                if discreet { "it is not shown, since it could quote a Secret" } else { &why };
            Finding::Error(format!("expression '{}' resulted in error: {why}", expression.source))
        };
        // A condition that is false outweighs one that fails.
        let mut failures = Vec::new();
        for condition in &self.conditions {
            match scope.holds(condition) {
                Ok(true) => {}
                Ok(false) => return Vec::new(),
                Err(why) => failures.push(error(condition, why)),
            }
        }
        if !failures.is_empty() {
            return failures;
        }
        for (name, expression) in &self.variables {
            scope.define(name, expression);
        }
        let judge = |validation: &Validation| match scope.holds(&validation.test) {
            Ok(true) => None,
            Ok(false) => Some(Finding::Violation {
                message: validation.message(scope),
                reason: validation.reason.clone(),
            }),
            Err(why) => Some(error(&validation.test, why)),
        };
        self.validations.iter().filter_map(judge).collect()
    }
}

impl Validation {
    fn message(&self, scope: &Scope) -> String {
        let computed = self.message_expression.as_ref().and_then(|it| scope.text(it));
        computed
            .map(|text| text.trim().to_owned())
            .filter(|text| (1..=MAX_MESSAGE_BYTES).contains(&text.len()) && !text.contains('\n'))
            .or_else(|| self.message.clone())
            .unwrap_or_else(|| format!("failed expression: {}", self.test.source))
    }
}

#[cfg(test)]
mod tests;

//! Column names as people type them: unquoted, in any letter case.
//!
//! DataFusion turns an unquoted name to lower case. So the query sees the columns in lower case,
//! and its result gets their own spelling back.

use std::collections::{HashMap, HashSet};

use datafusion::common::{plan_datafusion_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::{DataFrame, Expr, SessionContext, ident};
use datafusion::sql::parser::DFParserBuilder;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};

/// The spelling of each column whose lower case differs from it and is no other column's.
fn spellings(plan: &LogicalPlan) -> HashMap<String, String> {
    let mut by_lower = HashMap::<_, Vec<&String>>::new();
    for field in plan.schema().fields() {
        by_lower.entry(field.name().to_ascii_lowercase()).or_default().push(field.name());
    }
    let only = |(lower, names): (String, Vec<&String>)| match names[..] {
        [name] if *name != lower => Some((lower, name.clone())),
        _ => None,
    };
    by_lower.into_iter().filter_map(only).collect()
}

/// Plans a query over the table `input`, which has the `hidden` columns only if the query names
/// them. Also returns the query's text in a form that does not depend on its white space.
pub async fn query(
    context: &SessionContext,
    input: DataFrame,
    hidden: &[String],
    sql: &str,
) -> Result<(LogicalPlan, String)> {
    let mut spellings = spellings(input.logical_plan());
    let tokens = Tokenizer::new(&GenericDialect {}, sql).tokenize_with_location();
    let mut tokens = tokens.map_err(|error| plan_datafusion_err!("--sql: {error}"))?;
    let (mut named, mut aliases, mut follows_as) = (HashSet::new(), Vec::new(), false);
    for token in &mut tokens {
        match &mut token.token {
            Token::Whitespace(_) => {}
            Token::Word(word) => {
                let lower = word.value.to_ascii_lowercase();
                match word.quote_style {
                    None if follows_as => aliases.push(lower.clone()),
                    Some(_) if spellings.get(&lower) == Some(&word.value) => {
                        word.value.clone_from(&lower);
                    }
                    _ => {}
                }
                follows_as = word.keyword == Keyword::AS;
                named.insert(lower);
            }
            _ => follows_as = false,
        }
    }
    let mut statements = DFParserBuilder::new(tokens).build()?.parse_statements()?;
    let (Some(statement), None) = (statements.pop_front(), statements.pop_front()) else {
        return plan_err!("--sql takes one query");
    };

    let names = input.schema().fields().iter().map(|field| field.name());
    let names = names.filter(|name| !hidden.contains(name) || named.contains(*name));
    let lowered = names.map(|name| match name.to_ascii_lowercase() {
        lower if spellings.contains_key(&lower) => ident(name).alias(lower),
        _ => ident(name),
    });
    let lowered: Vec<Expr> = lowered.collect();
    context.register_table("input", input.select(lowered)?.into_view())?;

    let (state, text) = (context.state(), statement.to_string());
    let plan = state.statement_to_plan(statement).await?;
    spellings.retain(|lower, _| !aliases.contains(lower));
    if spellings.is_empty() {
        return Ok((plan, text));
    }
    let columns = plan.schema().columns().into_iter();
    let respelt = columns.map(|column| match spellings.get(&column.name) {
        Some(name) => Expr::Column(column).alias(name),
        None => Expr::Column(column),
    });
    let respelt: Vec<Expr> = respelt.collect();
    Ok((DataFrame::new(state, plan).select(respelt)?.into_unoptimized_plan(), text))
}

//! Names as people type them: in any letter case, and without an alias for every expression.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::convert::Infallible;
use std::ops::ControlFlow;

use arrow::datatypes::{DataType, Fields};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{self, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::parser::{CopyToSource, Statement};
use datafusion::sql::sqlparser::ast::{
    self, ExcludeSelectItem, Expr, Ident, ObjectName, Query, Select, SelectItem,
    SelectItemQualifiedWildcardKind, SetExpr, TableFactor, VisitMut, VisitorMut,
};
use datafusion::sql::sqlparser::tokenizer::Span;

use super::INPUT;
use crate::Result;

/// Plans a statement in which an unquoted column name may have any letter case. An expression
/// without an alias gets a name that Hive accepts.
pub(crate) async fn plan_statement(
    state: &SessionState,
    statement: Statement,
) -> Result<LogicalPlan> {
    plan_hiding(state, statement, &[]).await
}

/// As [`plan_statement`], and `*` leaves out the `hidden` columns of `input`.
pub(super) async fn plan_hiding(
    state: &SessionState,
    mut statement: Statement,
    hidden: &[String],
) -> Result<LogicalPlan> {
    let aliases = result_aliases(&statement);
    // An INSERT's query does not see the columns of the table that it fills.
    let mut source = None;
    if let Some(query) = insert_source(&mut statement).and_then(Option::take) {
        let mut query = Statement::Statement(Box::new(ast::Statement::Query(query)));
        rewrite_statement(state, &mut query, hidden).await?;
        if let Statement::Statement(query) = query
            && let ast::Statement::Query(query) = *query
        {
            source = Some(query);
        }
    }
    let names = rewrite_statement(state, &mut statement, hidden).await?;
    if let Some(place) = insert_source(&mut statement) {
        *place = source;
    }
    let plan = state.statement_to_plan(statement).await?;

    // An alias that was respelt to match a column names the result as it would have otherwise.
    let wanted: HashMap<&str, String> = aliases
        .iter()
        .filter_map(|alias| Some((names.spelling(&alias.value)?, alias.value.to_ascii_lowercase())))
        .filter(|(written, typed)| written != typed)
        .collect();
    if wanted.is_empty() {
        return Ok(plan);
    }
    let columns =
        plan.schema().columns().into_iter().map(|column| match wanted.get(column.name.as_str()) {
            Some(typed) => logical_expr::Expr::Column(column).alias(typed),
            None => logical_expr::Expr::Column(column),
        });
    let columns: Vec<_> = columns.collect();
    Ok(LogicalPlanBuilder::from(plan).project(columns)?.build()?)
}

async fn rewrite_statement(
    state: &SessionState,
    statement: &mut Statement,
    hidden: &[String],
) -> Result<KnownNames> {
    let mut names = KnownNames::default();
    for table in state.resolve_table_references(statement)? {
        if let Ok(schema) = state.schema_for_ref(table.clone())
            && let Some(found) = schema.table(table.table()).await?
        {
            names.learn(found.schema().fields());
            if table.table() == INPUT {
                names.input = found.schema().fields().clone();
            }
        }
    }
    visit(statement, &mut names);
    visit(statement, &mut NameRewriter { names: &names, hidden });
    Ok(names)
}

fn insert_source(statement: &mut Statement) -> Option<&mut Option<Box<Query>>> {
    match statement {
        Statement::Explain(explain) => insert_source(&mut explain.statement),
        Statement::Statement(statement) => match &mut **statement {
            ast::Statement::Insert(insert) => Some(&mut insert.source),
            _ => None,
        },
        _ => None,
    }
}

/// Formats the column names in an expression as `fields` do.
pub(super) fn rewrite(expr: &mut Expr, fields: &Fields) {
    let mut names = KnownNames::default();
    names.learn(fields);
    let _ = expr.visit(&mut names);
    let _ = expr.visit(&mut NameRewriter { names: &names, hidden: &[] });
}

/// Every name in a statement, in lower case.
pub(super) fn mentioned(statement: &mut Statement) -> HashSet<String> {
    let mut names = KnownNames::default();
    visit(statement, &mut names);
    names.mentioned
}

fn visit(statement: &mut Statement, visitor: &mut impl VisitorMut<Break = Infallible>) {
    let _ = match statement {
        Statement::Statement(statement) => statement.visit(visitor),
        Statement::Explain(explain) => return visit(&mut explain.statement, visitor),
        Statement::CopyTo(copy) => match &mut copy.source {
            CopyToSource::Query(query) => query.visit(visitor),
            CopyToSource::Relation(_) => return,
        },
        _ => return,
    };
}

/// The unquoted aliases of a query's result.
fn result_aliases(statement: &Statement) -> Vec<Ident> {
    let Statement::Statement(statement) = statement else { return Vec::new() };
    let ast::Statement::Query(query) = &**statement else { return Vec::new() };
    let mut body = &*query.body;
    let select = loop {
        body = match body {
            SetExpr::Select(select) => break select,
            SetExpr::Query(query) => &query.body,
            SetExpr::SetOperation { left, .. } => left,
            _ => return Vec::new(),
        };
    };
    let alias = |item: &SelectItem| match item {
        SelectItem::ExprWithAlias { alias, .. } if alias.quote_style.is_none() => {
            Some(alias.clone())
        }
        _ => None,
    };
    select.projection.iter().filter_map(alias).collect()
}

/// What the tables and a first pass over the statement say about its names.
#[derive(Default)]
struct KnownNames {
    /// The spellings of the tables' columns, by their lower case.
    columns: HashMap<String, BTreeSet<String>>,
    /// The same for quoted aliases.
    aliases: HashMap<String, BTreeSet<String>>,
    /// The columns of the table `input`.
    input: Fields,
    structs: HashSet<String>,
    mentioned: HashSet<String>,
    /// Where the names of tables and functions stand.
    others: HashSet<Span>,
}

impl KnownNames {
    fn learn(&mut self, fields: &Fields) {
        for field in fields {
            let lower = field.name().to_lowercase();
            self.columns.entry(lower.clone()).or_default().insert(field.name().clone());
            if let DataType::Struct(_) = field.data_type() {
                self.structs.insert(lower);
            }
            self.learn_inside(field.data_type());
        }
    }

    fn learn_inside(&mut self, data_type: &DataType) {
        match data_type {
            DataType::Struct(fields) => self.learn(fields),
            DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
                self.learn_inside(item.data_type())
            }
            DataType::Map(entry, _) if let DataType::Struct(pair) = entry.data_type() => {
                pair.iter().for_each(|half| self.learn_inside(half.data_type()));
            }
            _ => {}
        }
    }

    /// The one name that an unquoted word can mean.
    fn spelling(&self, word: &str) -> Option<&str> {
        let lower = word.to_lowercase();
        let known = self.columns.get(&lower).or_else(|| self.aliases.get(&lower))?;
        let only = known.first().filter(|_| known.len() == 1);
        known.get(word).or(only).map(String::as_str)
    }

    fn leave(&mut self, name: &ObjectName) {
        self.others.extend(name.0.iter().filter_map(|part| Some(part.as_ident()?.span)));
    }
}

impl VisitorMut for KnownNames {
    type Break = Infallible;

    fn pre_visit_ident(&mut self, ident: &mut Ident) -> ControlFlow<Infallible> {
        self.mentioned.insert(ident.value.to_lowercase());
        ControlFlow::Continue(())
    }

    fn pre_visit_relation(&mut self, name: &mut ObjectName) -> ControlFlow<Infallible> {
        self.leave(name);
        ControlFlow::Continue(())
    }

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Infallible> {
        let tables = query.with.iter().flat_map(|with| &with.cte_tables);
        self.others.extend(tables.map(|table| table.alias.name.span));
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<Infallible> {
        if let TableFactor::Table { alias: Some(alias), .. }
        | TableFactor::Derived { alias: Some(alias), .. }
        | TableFactor::UNNEST { alias: Some(alias), .. } = table
        {
            self.others.insert(alias.name.span);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Infallible> {
        for item in &select.projection {
            match item {
                SelectItem::ExprWithAlias { alias, .. } if alias.quote_style.is_some() => {
                    let spellings = self.aliases.entry(alias.value.to_lowercase()).or_default();
                    spellings.insert(alias.value.clone());
                }
                SelectItem::QualifiedWildcard(
                    SelectItemQualifiedWildcardKind::ObjectName(table),
                    _,
                ) => self.leave(table),
                _ => {}
            }
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Infallible> {
        match expr {
            Expr::Function(function) => self.leave(&function.name),
            Expr::CompoundIdentifier(parts) => {
                let is_table = |part: &&Ident| !self.structs.contains(&part.value.to_lowercase());
                let tables = parts[..parts.len() - 1].iter().take_while(is_table);
                let spans: Vec<_> = tables.map(|part| part.span).collect();
                self.others.extend(spans);
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}

/// The second pass, which rewrites the statement.
struct NameRewriter<'a> {
    names: &'a KnownNames,
    hidden: &'a [String],
}

impl NameRewriter<'_> {
    fn name_expressions(&self, select: &mut Select) {
        let mut has_star = false;
        let mut taken = HashSet::new();
        for item in &select.projection {
            match item {
                SelectItem::ExprWithAlias { alias, .. } => {
                    taken.extend([alias.value.to_lowercase()])
                }
                SelectItem::UnnamedExpr(expr) => {
                    taken.extend(column(expr).map(|name| name.value.to_lowercase()));
                }
                _ => has_star = true,
            }
        }
        for (index, item) in select.projection.iter_mut().enumerate() {
            let SelectItem::UnnamedExpr(expr) = item else { continue };
            if let Expr::CompoundIdentifier(parts) = expr
                && let [.., parent, field] = parts.as_slice()
                && self.names.structs.contains(&parent.value.to_lowercase())
            {
                let alias = field.clone();
                *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias };
                continue;
            }
            if column(expr).is_some() {
                continue;
            }
            let cast_column = match expr {
                Expr::Cast { expr, .. } if !has_star => column(expr),
                _ => None,
            };
            let alias = match cast_column {
                Some(name) if taken.insert(name.value.to_lowercase()) => name.clone(),
                _ => {
                    // An alias that is also a column's name would change what ORDER BY means.
                    let stem = plain_name(expr, index);
                    let is_free = |name: &String| {
                        !self.names.columns.contains_key(name) && taken.insert(name.clone())
                    };
                    let numbered = (2..).map(|n| format!("{stem}_{n}"));
                    let name = [stem.clone()].into_iter().chain(numbered).find(is_free);
                    Ident::with_quote('"', name.unwrap_or(stem))
                }
            };
            *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias };
        }
    }

    /// Makes `*` leave out the hidden columns of the input, and those that the query computes anew.
    fn hide_from_stars(&self, select: &mut Select) {
        let replaced = select.projection.iter().filter_map(|item| match item {
            SelectItem::ExprWithAlias { alias, .. } => {
                let name = alias
                    .quote_style
                    .map_or(self.names.spelling(&alias.value), |_| Some(&alias.value))?;
                self.names.input.find(name).map(|_| name.to_owned())
            }
            _ => None,
        });
        let hidden: BTreeSet<String> = replaced.chain(self.hidden.iter().cloned()).collect();
        if hidden.is_empty() {
            return;
        }
        let tables = select.from.iter().flat_map(|from| {
            std::iter::once(&from.relation).chain(from.joins.iter().map(|join| &join.relation))
        });
        let is_input = |name: &ObjectName| unquoted(name) == INPUT;
        let inputs: Vec<String> = tables
            .filter_map(|table| match table {
                TableFactor::Table { name, alias, .. } if is_input(name) => {
                    Some(alias.as_ref().map_or(INPUT.into(), |a| a.name.value.to_lowercase()))
                }
                _ => None,
            })
            .collect();
        for item in &mut select.projection {
            let options = match item {
                SelectItem::Wildcard(options) if !inputs.is_empty() => options,
                SelectItem::QualifiedWildcard(
                    SelectItemQualifiedWildcardKind::ObjectName(table),
                    options,
                ) if inputs.contains(&unquoted(table)) => options,
                _ => continue,
            };
            let mut left_out = match options.opt_exclude.take() {
                Some(ExcludeSelectItem::Single(name)) => vec![name],
                Some(ExcludeSelectItem::Multiple(names)) => names,
                None => Vec::new(),
            };
            if let Some(except) = options.opt_except.take() {
                let names = [except.first_element].into_iter().chain(except.additional_elements);
                left_out.extend(names.map(|name| ObjectName::from(vec![name])));
            }
            left_out.retain(|name| {
                !hidden.iter().any(|hidden| hidden.to_lowercase() == unquoted(name))
            });
            left_out.extend(hidden.iter().map(|name| vec![Ident::with_quote('"', name)].into()));
            options.opt_exclude = Some(ExcludeSelectItem::Multiple(left_out));
        }
    }
}

impl VisitorMut for NameRewriter<'_> {
    type Break = Infallible;

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Infallible> {
        self.name_expressions(select);
        self.hide_from_stars(select);
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Infallible> {
        super::timestamps::rewrite_cast(expr);
        ControlFlow::Continue(())
    }

    fn pre_visit_ident(&mut self, ident: &mut Ident) -> ControlFlow<Infallible> {
        if ident.quote_style.is_none()
            && !self.names.others.contains(&ident.span)
            && let Some(spelling) = self.names.spelling(&ident.value)
        {
            ident.value = spelling.into();
            ident.quote_style = Some('"');
        }
        ControlFlow::Continue(())
    }
}

fn unquoted(name: &ObjectName) -> String {
    let last = name.0.last().and_then(|part| part.as_ident());
    last.map(|ident| ident.value.to_lowercase()).unwrap_or_default()
}

/// The name, if the expression is only a column.
fn column(expr: &Expr) -> Option<&Ident> {
    match expr {
        Expr::Identifier(name) => Some(name),
        Expr::CompoundIdentifier(parts) => parts.last(),
        Expr::Nested(expr) => column(expr),
        _ => None,
    }
}

/// The words of an expression as a name: `sum(amount)` gives `sum_amount`.
fn plain_name(expr: &Expr, index: usize) -> String {
    let text = expr.to_string();
    let text = text.split(" OVER ").next().unwrap_or_default().to_ascii_lowercase();
    let words = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut name = words.collect::<Vec<_>>().join("_");
    name.truncate(60);
    match name.starts_with(|c: char| c.is_ascii_alphabetic()) {
        true => name,
        false => format!("column_{}", index + 1),
    }
}

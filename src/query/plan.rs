//! From SQL and a source's columns to a [`Query`].

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use chrono::DateTime;
use chrono_tz::Tz;
use datafusion::common::TableReference;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::datasource::empty::EmptyTable;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{ExprSchemable, LogicalPlan, LogicalPlanBuilder, TableScan};
use datafusion::optimizer::Optimizer;
use datafusion::physical_expr::expressions::{CastExpr, Column};
use datafusion::prelude::{Expr, SessionContext, lit};
use datafusion::sql::parser::{DFParser, Statement};
use datafusion::sql::sqlparser::ast;

use super::event_time::{event_time, time_type};
use super::rest::{Feed, Rest, carry_time};
use super::running::Running;
use super::session::{register_present, session_context};
use super::shape::{PlanInspector, is_input, is_stateful};
use super::steps::Steps;
use super::time::Windowing;
use super::windows::Windows;
use super::{EventTime, INPUT, Operator, Query, WINDOW_COLUMNS, names, time_field};
use crate::clock::{Clock, Micros};
use crate::fit::nullable;
use crate::options::column_index;
use crate::partition::TIME_COLUMN;
use crate::{Error, ErrorKind, Result};

const EVERYTHING: &str = "SELECT * FROM input";

/// Adds a user's functions and tables to a session.
pub(crate) type Setup = Arc<dyn Fn(&SessionContext) -> datafusion::error::Result<()> + Send + Sync>;

/// What a job asks of its query.
#[derive(Clone)]
pub(crate) struct Request {
    pub sql: Option<String>,
    pub windowing: Option<Windowing>,
    pub event_time: Option<String>,
    pub zone: Tz,
    /// Whether the output is partitioned by time.
    pub needs_time: bool,
    pub is_stream: bool,
    /// Whether other jobs read some of the rows of the same keys.
    pub has_partial_keys: bool,
    pub clock: Arc<dyn Clock>,
    /// What `now()` is, unless the input is a stream.
    pub started: Micros,
    pub memory: u64,
    /// The size of the input, if it is known.
    pub input_bytes: Option<u64>,
    pub threads: usize,
    pub setup: Vec<Setup>,
}

impl Request {
    /// The query with its white space and keywords in one form.
    pub fn normal_sql(&self) -> Result<String> {
        self.sql.as_deref().map_or(Ok(EVERYTHING.into()), |sql| Ok(parse(sql)?.to_string()))
    }

    /// Plans the query over a source with these columns, the last of which are `hidden` from `*`.
    pub async fn plan(&self, source: &SchemaRef, hidden: &[String]) -> Result<Query> {
        let query = self.copy_or_compile(source, hidden).await?;
        if self.has_partial_keys && !query.is_row_wise() {
            let message = "this query aggregates, and a share of the input has only some of a \
                           key's rows";
            return Err(Error::bad_config(message).with_help(
                "read all partitions in one job; or, if all rows of a key are in one partition, \
                 add --keys-follow-partitions",
            ));
        }
        Ok(query)
    }

    async fn copy_or_compile(&self, source: &SchemaRef, hidden: &[String]) -> Result<Query> {
        let time_column = self.event_time.as_deref().map(|name| column_index(source, name));
        let is_timestamp =
            |index: usize| matches!(source.field(index).data_type(), DataType::Timestamp(..));
        match time_column {
            _ if source.fields().is_empty() => self.copy(source, &[], None),
            _ if self.sql.is_some() || self.windowing.is_some() => {
                self.compile(source, hidden).await
            }
            None => self.copy(source, hidden, None),
            Some(Ok(index)) if is_timestamp(index) => self.copy(source, hidden, Some(index)),
            Some(_) => self.compile(source, hidden).await,
        }
    }

    /// All rows as they are, for which DataFusion need not even start.
    fn copy(&self, source: &SchemaRef, hidden: &[String], time: Option<usize>) -> Result<Query> {
        let visible = Vec::from_iter(0..source.fields().len() - hidden.len());
        let mut query = Query::new(visible.clone(), Arc::new(source.project(&visible)?));
        query.adds_time = self.needs_time;
        query.event_time = match time {
            Some(index) => {
                if !visible.contains(&index) {
                    query.projection.push(index);
                    query.scan = Some((visible.clone(), query.schema.clone()));
                }
                let field = source.field(index);
                let column = Arc::new(Column::new(field.name(), index.min(visible.len())));
                let micros = time_type(field.data_type(), field.name())?;
                Some(EventTime::Value(Arc::new(CastExpr::new(column, micros, None))))
            }
            None => self.needs_time.then_some(EventTime::Arrival),
        };
        Ok(query)
    }

    async fn compile(&self, source: &SchemaRef, hidden: &[String]) -> Result<Query> {
        self.try_compile(source, hidden).await.map_err(|error| match error.kind() {
            // No row has been read, so the fault is the query's.
            ErrorKind::BadInput => error.with_kind(ErrorKind::BadConfig),
            _ => error,
        })
    }

    async fn try_compile(&self, source: &SchemaRef, hidden: &[String]) -> Result<Query> {
        let context = session_context(self.memory / 2, self.threads)?;
        if self.is_stream {
            register_present(&context, Some(&self.clock));
        }
        self.setup.iter().try_for_each(|setup| setup(&context))?;
        let mut state = context.state();
        if self.input_bytes.is_none_or(|bytes| bytes > self.memory / 16) {
            // A hash join cannot spill. DataFusion sorts and merges only with several partitions.
            let options = state.config_mut().options_mut();
            options.optimizer.prefer_hash_join = false;
            options.execution.target_partitions = self.threads.max(2);
        }
        state.execution_props_mut().query_execution_start_time =
            DateTime::from_timestamp_micros(self.started);

        let source_names = DFSchema::try_from_qualified_schema(INPUT, source)?;
        let input_time =
            self.event_time.as_ref().map(|text| event_time(text, &source_names, Some(&state)));
        let time_type =
            input_time.iter().flatten().next().map(|e| e.get_type(&source_names)).transpose()?;

        let mut statement = parse(self.sql.as_deref().unwrap_or(EVERYTHING))?;
        let mentioned = names::mentioned(&mut statement);
        let (named, unnamed): (Vec<_>, Vec<_>) =
            hidden.iter().cloned().partition(|name| mentioned.contains(name));
        let table = self.input_table(source, &unnamed, time_type)?;
        context.register_table(INPUT, Arc::new(EmptyTable::new(table)))?;
        let is_unknown = |table: &TableReference| {
            !context.table_exist(table.clone()).unwrap_or(false)
                && !state.table_functions().contains_key(table.table())
        };
        let is_other_table = state.resolve_table_references(&statement)?.iter().any(is_unknown);
        let mut plan = names::plan_hiding(&state, statement, &named).await.map_err(|error| {
            let error = error.context("--sql");
            if is_other_table { error.with_help("the input's table is named input") } else { error }
        })?;

        // The event time may also name what the query computes, unless windows need it first.
        let input_time = match input_time.transpose() {
            Err(error) if self.windowing.is_some() || !self.needs_time => return Err(error),
            Err(error) => {
                plan = self.time_from_result(plan, &state).map_err(|_| error)?;
                None
            }
            Ok(time) => time,
        };
        let has_time = plan.schema().has_column_with_unqualified_name(TIME_COLUMN);
        let shape = PlanInspector { has_windows: self.windowing.is_some() };
        let plan = shape.lengthen(optimize(plan, &state)?)?;

        let mut adds_time = self.needs_time && !has_time;
        let (top, rest) = match shape.chain(&plan) {
            Some(_) => (plan.clone(), None),
            None if self.is_stream => return Err(shape.refusal(&plan)),
            None => {
                let (top, rest) = self.split(&plan, shape, &mut adds_time, &state)?;
                (top, Some(rest))
            }
        };
        let chain =
            shape.chain(&top).ok_or_else(|| Error::bad_config("the query does not read input"))?;
        if self.windowing.is_some_and(Windowing::is_session) {
            shape.check_sessions(&chain)?;
        }

        let result = plan.schema().as_arrow();
        let stored = Vec::from_iter(0..result.fields().len() - usize::from(has_time));
        let mut query = Query::new(Vec::new(), nullable(&result.project(&stored)?));
        (query.windowing, query.adds_time, query.rest) = (self.windowing, adds_time, rest);
        self.compile_scan(&mut query, chain[0], source, input_time, &state)?;
        let at = chain.iter().position(|node| is_stateful(node)).unwrap_or(chain.len());
        query.lower = Steps::new(&chain[..at], &state)?;
        query.upper = Steps::new(&chain[at..], &state)?;
        query.operator = match (chain.get(at), self.windowing) {
            (Some(LogicalPlan::Window(node)), _) => Operator::Running(Running::new(node, &state)?),
            (Some(LogicalPlan::Aggregate(node)), Some(windowing)) => {
                let (edges, memory) = (shape.group_edges(node), (self.memory / 4) as usize);
                Operator::Windows(Box::new(Windows::new(node, &edges, windowing, memory, &state)?))
            }
            _ => Operator::None,
        };
        Ok(query)
    }

    /// The columns of `input` as SQL sees them.
    fn input_table(
        &self,
        source: &Schema,
        left_out: &[String],
        time: Option<DataType>,
    ) -> Result<SchemaRef> {
        let mut fields: Vec<_> =
            source.fields().iter().filter(|f| !left_out.contains(f.name())).cloned().collect();
        if self.windowing.is_some() {
            let is_naive =
                self.zone == Tz::UTC && matches!(time, Some(DataType::Timestamp(_, None)));
            let zone = (!is_naive).then(|| self.zone.name().into());
            for name in WINDOW_COLUMNS {
                if fields.iter().any(|field| field.name().eq_ignore_ascii_case(name)) {
                    return Err(Error::bad_config(format!(
                        "the input has a column {name} of its own"
                    ))
                    .with_help(
                        "windows need that name; rename the column in a job before this one",
                    ));
                }
                let edge = DataType::Timestamp(TimeUnit::Microsecond, zone.clone());
                fields.push(Arc::new(Field::new(name, edge, false)));
            }
        }
        Ok(Arc::new(Schema::new(fields)))
    }

    /// Decides which columns are decoded, and how they become the scan's and the event time.
    fn compile_scan(
        &self,
        query: &mut Query,
        scan: &LogicalPlan,
        source: &SchemaRef,
        time: Option<Expr>,
        state: &SessionState,
    ) -> Result<()> {
        let scanned = scan.schema().fields().iter().map(|field| field.name());
        let timing = time.iter().flat_map(|time| time.column_refs()).map(|column| &column.name);
        let needed: BTreeSet<_> =
            scanned.clone().chain(timing).filter_map(|name| source.index_of(name).ok()).collect();
        query.projection = needed.into_iter().collect();
        let decoded = source.project(&query.projection)?;
        // The window's start and end follow the decoded columns.
        let place = |name: &String| {
            let edge = || query.projection.len() + usize::from(name == WINDOW_COLUMNS[1]);
            decoded.index_of(name).unwrap_or_else(|_| edge())
        };
        query.scan = Some((scanned.map(place).collect(), nullable(scan.schema().as_arrow())));
        query.event_time = match time {
            Some(time) => {
                let decoded = DFSchema::try_from_qualified_schema(INPUT, &decoded)?;
                Some(EventTime::Value(state.create_physical_expr(time, &decoded)?))
            }
            None => (query.adds_time || self.windowing.is_some()).then_some(EventTime::Arrival),
        };
        Ok(())
    }

    /// Cuts a plan that needs its whole input into a chain and the rest. `adds_time` comes in as
    /// whether the result needs a time column, and goes out as whether the chain must give it.
    fn split(
        &self,
        plan: &LogicalPlan,
        shape: PlanInspector,
        adds_time: &mut bool,
        state: &SessionState,
    ) -> Result<(LogicalPlan, Rest)> {
        let (mut scans, mut tops, mut is_repeated) = (Vec::new(), Vec::new(), false);
        plan.apply_with_subqueries(|node| {
            is_repeated |= matches!(node, LogicalPlan::RecursiveQuery(_));
            let Some(chain) = shape.chain(node) else { return Ok(TreeNodeRecursion::Continue) };
            scans.push(chain[0].clone());
            tops.push((
                node.clone(),
                chain.iter().any(|node| matches!(node, LogicalPlan::Window(_))),
            ));
            Ok(TreeNodeRecursion::Jump)
        })?;
        let is_scanned_once = tops.len() == 1 && !is_repeated;
        if !is_scanned_once && tops.iter().any(|(_, is_running)| *is_running) {
            return Err(Error::bad_config(
                "a running total cannot be in a query that reads input twice",
            )
            .with_help("say what order is meant: OVER (PARTITION BY k ORDER BY _file, _line)"));
        }
        let top = match tops.pop().filter(|_| is_scanned_once) {
            Some((top, _)) => top,
            None => scan_for_all(&scans)?,
        };
        let is_top = |node: &LogicalPlan| shape.chain(node).is_some();
        let mut fields: Vec<_> = top.schema().fields().iter().map(|f| f.as_ref().clone()).collect();

        if *adds_time && is_scanned_once {
            fields.push(time_field());
            let feed = Feed::new(fields.clone(), true)?;
            let base = feed.scan(top.schema(), &Vec::from_iter(0..fields.len()))?;
            if let Some(plan) = carry_time(plan, &is_top, &base) {
                let (time, mut columns): (Vec<_>, Vec<_>) = plan
                    .schema()
                    .columns()
                    .into_iter()
                    .partition(|column| column.name == TIME_COLUMN);
                columns.extend(time);
                let plan = LogicalPlanBuilder::from(plan)
                    .project(columns.into_iter().map(Expr::Column))?
                    .build()?;
                return Ok((top, Rest { feed, plan, state: state.clone() }));
            }
            fields.pop();
        }
        let feed = Feed::new(fields, is_scanned_once)?;
        let fed = plan.clone().transform_down_with_subqueries(|node| {
            let indices = match &node {
                _ if is_scanned_once && is_top(&node) => {
                    Vec::from_iter(0..top.schema().fields().len())
                }
                LogicalPlan::TableScan(scan) if is_input(scan) => {
                    let names = node.schema().fields().iter().map(|field| field.name());
                    names
                        .map(|name| top.schema().as_arrow().index_of(name))
                        .collect::<Result<_, _>>()?
                }
                _ => return Ok(Transformed::no(node)),
            };
            Ok(Transformed::new(feed.scan(node.schema(), &indices)?, true, TreeNodeRecursion::Jump))
        })?;
        let plan = match std::mem::take(adds_time) {
            true => self.time_from_result(fed.data, state).map_err(|error| {
                error.context("the result's rows are not the input's, so their time must be among its columns")
            })?,
            false => fed.data,
        };
        Ok((top, Rest { feed, plan, state: state.clone() }))
    }

    /// Adds the time column to a plan, computed from its own result.
    fn time_from_result(&self, plan: LogicalPlan, state: &SessionState) -> Result<LogicalPlan> {
        let time = match self.windowing.map(|_| WINDOW_COLUMNS[0]).or(self.event_time.as_deref()) {
            Some(text) => event_time(text, plan.schema(), Some(state))?,
            None => lit(ScalarValue::TimestampMicrosecond(Some(self.started), None)),
        };
        let columns = plan.schema().columns().into_iter().map(Expr::Column);
        let columns: Vec<_> = columns.chain([time.alias(TIME_COLUMN)]).collect();
        Ok(LogicalPlanBuilder::from(plan).project(columns)?.build()?)
    }
}

fn parse(sql: &str) -> Result<Statement> {
    let mut statements = DFParser::parse_sql(sql)
        .map_err(|e| Error::from(e).with_kind(ErrorKind::BadConfig).context("--sql"))?;
    match (statements.pop_front(), statements.is_empty()) {
        (Some(Statement::Statement(statement)), true)
            if matches!(*statement, ast::Statement::Query(_)) =>
        {
            Ok(Statement::Statement(statement))
        }
        _ => Err(Error::bad_config("--sql takes one SELECT")
            .with_help("its table is named input; for other statements there is partwise sql")),
    }
}

/// Optimises without the rules that would take a windowed `GROUP BY` apart or move a filter on its
/// result below it. DataFusion applies them later to the part that it runs.
fn optimize(plan: LogicalPlan, state: &SessionState) -> Result<LogicalPlan> {
    let left_out = ["push_down_filter", "single_distinct_aggregation_to_group_by"];
    let rules = state.optimizers().iter().filter(|rule| !left_out.contains(&rule.name()));
    let plan = state.analyzer().execute_and_check(plan, state.config_options(), |_, _| {})?;
    Ok(Optimizer::with_rules(rules.cloned().collect()).optimize(plan, state, |_, _| {})?)
}

/// One scan of `input` with the columns of all these.
fn scan_for_all(scans: &[LogicalPlan]) -> Result<LogicalPlan> {
    let (mut source, mut columns) = (None, BTreeSet::new());
    for scan in scans {
        if let LogicalPlan::TableScan(TableScan { source: own, projection, .. }) = scan {
            columns.extend(
                projection.clone().unwrap_or_else(|| (0..own.schema().fields().len()).collect()),
            );
            source = Some(own.clone());
        }
    }
    let nothing = || {
        datafusion::datasource::provider_as_source(Arc::new(EmptyTable::new(
            Schema::empty().into(),
        )))
    };
    let columns = Some(columns.into_iter().collect());
    Ok(LogicalPlanBuilder::scan(INPUT, source.unwrap_or_else(nothing), columns)?.build()?)
}

//! What Ballista's servers need in order to run partwise's plans.

use std::sync::Arc;

use ballista_core::config::TaskSchedulingPolicy;
use ballista_core::registry::BallistaFunctionRegistry;
use ballista_core::utils::default_session_builder;
use ballista_executor::executor_process::ExecutorProcessConfig;
use ballista_scheduler::config::SchedulerConfig;
use datafusion::execution::FunctionRegistry;
use partwise::options::Setting;

use crate::codec::Codec;
use crate::query::checked_operators;

/// Executors ask for tasks and say how many cores they have free. A scheduler that pushes tasks
/// counts the cores itself, and loses those of a task that it cancels: after an executor's death
/// the job can then wait for ever.
const POLICY: TaskSchedulingPolicy = TaskSchedulingPolicy::PullStaged;

/// A Ballista scheduler, with partwise's codec and functions. It never reaches a store.
pub fn scheduler_config() -> SchedulerConfig {
    SchedulerConfig {
        scheduling_policy: POLICY,
        override_physical_codec: Some(Arc::new(Codec::default())),
        override_session_builder: Some(Arc::new(|config| {
            let mut state = default_session_builder(config)?;
            for function in checked_operators() {
                state.register_udf(function)?;
            }
            Ok(state)
        })),
        ..SchedulerConfig::default()
    }
}

/// A Ballista executor for that scheduler, with partwise's codec and functions.
///
/// It reaches stores with its own environment and `store_options`. A client's never travel.
pub fn executor_config(store_options: Vec<Setting>) -> ExecutorProcessConfig {
    let mut functions = BallistaFunctionRegistry::default();
    functions.scalar_functions.extend(checked_operators().map(|f| (f.name().to_owned(), f)));
    ExecutorProcessConfig {
        task_scheduling_policy: POLICY,
        override_physical_codec: Some(Arc::new(Codec::new(store_options))),
        override_function_registry: Some(Arc::new(functions)),
        ..ExecutorProcessConfig::default()
    }
}

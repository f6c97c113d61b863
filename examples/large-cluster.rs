//! Times `capacity` on a simulated cluster of 1,000 nodes and 30,000 pods, from profiles that are already in memory.

use bootfit::capacity::{self, Fleet};
use bootfit::model::inventory::{Namespace, Owner};
use bootfit::model::node::Node;
use bootfit::model::profile::{NamespaceProfile, Profile, Startup, Steady, WorkloadProfile};
use bootfit::model::quantity::GI;
use bootfit::model::resources::Resources;

const NODES: usize = 1000;
const PODS: usize = 30_000;

fn size(cores: f64, gib: f64) -> Resources {
    Resources {
        cpu_request_cores: Some(cores),
        memory_request_bytes: Some(gib * GI),
        ..Resources::default()
    }
}

/// A figure from 0 to 1 that is the same for each run.
fn scattered(number: usize, salt: u32) -> f64 {
    f64::from(crc32c::crc32c_append(salt, &number.to_le_bytes())) / f64::from(u32::MAX)
}

fn workload(number: usize, first_pod: usize) -> WorkloadProfile {
    let replicas = 1 + (20.0 * scattered(number, 1).powi(3)) as usize;
    let (cores, gib, work) = (
        0.02 + 0.7 * scattered(number, 2),
        0.1 + 3.0 * scattered(number * 7, 3),
        2.0 + 90.0 * scattered(number * 13, 4),
    );
    let container = Profile {
        name: "app".to_owned(),
        current: Some(size(1.5 * cores, 1.2 * gib)),
        startup: Some(Startup {
            seconds: Some(work),
            slowest_seconds: Some(work),
            cpu_seconds: Some(work),
            memory_peak_bytes: Some(1.5 * gib * GI),
            ..Startup::default()
        }),
        steady: Some(Steady {
            cpu_p95_cores: Some(cores),
            memory_p95_bytes: Some(gib * GI),
            memory_max_bytes: Some(gib * GI),
            ..Steady::default()
        }),
        status_known: true,
        ..Profile::default()
    };
    WorkloadProfile {
        owner: Owner {
            kind: "Deployment".into(),
            name: format!("service-{number}"),
            guessed: false,
        },
        replicas: replicas as u32,
        max_surge: replicas.div_ceil(4) as u32,
        pod_nodes: (first_pod..first_pod + replicas)
            .map(|pod| Some(format!("node-{}", pod % NODES)))
            .collect(),
        containers: vec![container],
        ..WorkloadProfile::default()
    }
}

fn main() {
    let node = |number: usize| Node {
        name: format!("node-{number}"),
        size: size(15.9, 60.0),
        labels: [(
            "topology_kubernetes_io_zone".to_owned(),
            (number % 3).to_string(),
        )]
        .into(),
        ..Node::default()
    };
    let (nodes, mut workloads, mut pods) = (Vec::from_iter((0..NODES).map(node)), Vec::new(), 0);
    while pods < PODS {
        pods += workloads
            .push_mut(workload(workloads.len(), pods))
            .pod_nodes
            .len();
    }
    let began = std::time::Instant::now();
    let profiles = [NamespaceProfile {
        namespace: Namespace::default(),
        workloads,
    }];
    let advised = bootfit::sizing::advise(&profiles[0], &Default::default());
    let fleet = Fleet {
        nodes: &nodes,
        profiles: &profiles,
        advised: &advised,
        takes_advice: &|_| true,
    };
    let pool = &capacity::plan(&fleet, Default::default(), &Default::default(), None).pools[0];
    println!(
        "{pods} pods on {} nodes need {}: {:.2} s",
        pool.nodes,
        pool.nodes_needed,
        began.elapsed().as_secs_f64()
    );
}

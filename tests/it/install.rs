//! Installing as a stranger would.

use crate::support::*;

#[test]
#[ignore = "needs git and kubectl, and builds twice more"]
fn both_installs_do_the_main_job_from_an_empty_folder() {
    let (folder, source) = (tempfile::tempdir().unwrap(), repository("."));
    // Unoptimised, and in a folder of its own that the two installs share, so that dependencies are built once.
    let target = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("install");
    let (source, target) = (source.display(), target.display());
    let install = format!("cargo install --quiet --debug --locked --target-dir {target}");
    shell(
        &folder,
        &format!(
            "{install} --git file://{source} --root git
        cargo package --quiet --no-verify --allow-dirty --manifest-path {source}/Cargo.toml --target-dir packaged
        tar -xf packaged/package/bootfit-*.crate
        {install} --path bootfit-* --root package
        rm -r bootfit-* packaged"
        ),
    );
    for root in ["git", "package"] {
        let table = shell(&folder, &format!(
            "ln -s bootfit {root}/bin/kubectl-bootfit && PATH=$PWD/{root}/bin:$PATH && mkdir empty-{root} && cd empty-{root}
            kubectl bootfit analyze --help | grep 'Usage: kubectl bootfit analyze' >/dev/null
            kubectl bootfit analyze --sample -n shop --out report --png
            test -s report/index.html -a -s report/charts/shop_Deployment_checkout_tomcat_starts.png"
        ));
        assert!(table.contains("shop/checkout/tomcat"), "{table}");
    }
}

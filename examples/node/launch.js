// Tells the guard which deployment to expect, and only then deploys.
//
//   node launch.js AGENT COMMAND [ARGUMENT...]
//
// COMMAND is your own way to deploy. It gets DSEQ, and the variables for the SDL's `env`.
// If it dies, or its answer is lost, the guard still finds the deployment and counts its cost.

import { spawnSync } from "node:child_process";

const [agent, command, ...commandArguments] = process.argv.slice(2);
const { LEASEGUARD_URL, LEASEGUARD_TOKEN, ...environment } = process.env;
if (!(command && LEASEGUARD_URL && LEASEGUARD_TOKEN)) {
  console.error("export LEASEGUARD_URL and LEASEGUARD_TOKEN, then: node launch.js AGENT COMMAND");
  process.exit(2);
}

async function guard(method, path, body) {
  const response = await fetch(`${LEASEGUARD_URL.replace(/\/+$/, "")}/v1${path}`, {
    method,
    headers: { authorization: `Bearer ${LEASEGUARD_TOKEN}` },
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(35_000),
  });
  if (method === "GET" && response.status === 404) return null;
  if (response.ok) return response.json();
  const problem = await response.json().catch(() => ({})); // a gateway's may not be JSON
  throw new Error(problem.detail ?? `the guard answered ${response.status}`);
}

async function launch() {
  const path = `/jobs/${encodeURIComponent(agent)}`;
  // An earlier deploy may be live, though it failed here. The guard can tell in about two minutes.
  const known = await guard("GET", path);
  const open = known?.meters.find((each) => ["named", "waiting", "billing"].includes(each.state));
  if (open && known.state !== "running") {
    throw new Error(`${open.id} may be live; try again once it has ended: leaseguard why ${agent}`);
  }

  let job = await guard("PUT", path, { account: "agents", kind: "service", cap_usd: "200" });
  if (job.state === "running") return console.log(`${agent} is running already`);
  if (job.rentals.length > 0) job = await guard("POST", `${path}/attempts`); // 409: the cap is spent

  const dseq = String(Date.now());
  await guard("PATCH", path, { expect: { dseq } });
  const env = { ...environment, ...job.pod_env, DSEQ: dseq };
  const deploy = spawnSync(command, commandArguments, { env, stdio: "inherit" });
  if (deploy.status !== 0) throw new Error(`the deploy failed; the guard watches for ${dseq}`);
  console.log(`${agent} is deployed as ${dseq}`);
}

launch().catch((error) => {
  console.error(`${agent}: ${error.cause?.message ?? error.message}`);
  process.exitCode = 1;
});

// Brings an agent up, whether it is new, paused or lost, or its last deploy failed.

import { runCommand } from "./command.js";
import { complain, guard, waitFor } from "./guard.js";
import { withLock } from "./lock.js";

// Without `limit_wins`, the cap pauses an agent or pages you, and never erases it.
export const TERMS = {
  account: "agents",
  kind: "service",
  cap_usd: "200",
  snapshot: { paths: ["/data"], every: "10m" },
};

const isLive = (job) => job.meters.some((rental) => rental.state === "billing");
const isEnding = (job) => ["pausing", "closing", "finished"].includes(job.state);

// It answers with the dseq, if it had to deploy.
export function deploy(agent, command, isWanted = () => true) {
  return withLock(agent, async () => {
    let job = await findOrRegister(agent);
    if (isWanted(job)) job = await settleLastDeploy(await giveSnapshotMethod(job));
    if (!isWanted(job)) return console.log(`${agent} is left ${job.state}`);
    if (isEnding(job)) throw new Error(`it is ${job.state}: ${job.reason}`);
    if (job.at_stake) console.log(`${agent}: ${job.at_stake}`);
    if (isLive(job)) return console.log(`${agent} is running already`);

    await takeBackDeposits(job);
    // It is refused once the cap is spent, and if the agent has moved to another account.
    job = await guard(agent, "POST", "/attempts", { account: TERMS.account });
    if (isLive(job)) return console.log(`${agent} is running already`);
    console.log(`${agent} ${startingPoint(job)}`);

    // The guard hears the dseq first, so it finds the deployment even if the command dies.
    const dseq = String(Date.now());
    await guard(agent, "PATCH", "", { expect: { dseq } });
    await runCommand(command, { ...job.pod_env, DSEQ: dseq });
    console.log(`${agent} is deployed as ${dseq}`);
    return dseq;
  });
}

function findOrRegister(agent) {
  return guard(agent, "GET").catch((error) => {
    if (error.status !== 404) throw error;
    return register(agent);
  });
}

// The guard asks for a lost agent's deploy through the webhook, so without one it refuses `recover`.
function register(agent) {
  return guard(agent, "PUT", "", { ...TERMS, recover: {} }).catch((error) => {
    if (error.status !== 409 || !error.message.startsWith("recover:")) throw error;
    console.log(`${agent} will not be redeployed if it is lost, since there is no webhook`);
    return guard(agent, "PUT", "", TERMS);
  });
}

// An older job may have none. It needs one once it has a cap, or gets a lease with the pod agent.
function giveSnapshotMethod(job) {
  const needsOne = !job.snapshot_method && (job.cap_usd || !isLive(job));
  if (!needsOne || isEnding(job) || job.state === "resuming") return job;
  return guard(job.id, "PATCH", "", { snapshot: TERMS.snapshot });
}

// A deploy that failed here may be live on the chain, and only a read made after it can tell.
async function settleLastDeploy(job) {
  const last = job.meters.at(-1);
  if (!last || Number(last.spent_usd) > 0 || isLive(job) || isEnding(job)) return job;
  const landedBy = job.now + 10_000; // Its last transaction may still wait for a block.
  console.log(`${job.id} waits for the guard to look for ${last.id}`);
  const read = await waitFor(job, 5, (it) => isLive(it) || Date.parse(it.observed_at) > landedBy);
  if (!read) throw new Error(`${last.id} may be live, and the guard cannot read the chain`);
  // The guard dates a read before it has stored what it saw.
  return waitFor(read, 5, (it) => isLive(it) || it.now > read.now + 15_000);
}

// With no `discard`, the guard refuses to close a deployment that it knows to be live.
async function takeBackDeposits(job) {
  for (const { id, state } of job.meters) {
    if (state !== "waiting" && state !== "idle") continue;
    try {
      await guard(job.id, "POST", `/rentals/${id}/close`, {});
      console.log(`${job.id} gets back the deposit of ${id}, which has no lease`);
    } catch (error) {
      if (error.status !== 409) throw error;
      complain(job.id, error); // A locked deposit is no reason to keep an agent down.
    }
  }
}

function startingPoint({ snapshot_at, now }) {
  if (!snapshot_at) return "starts empty: there is no snapshot";
  const minutes = Math.round((now - Date.parse(snapshot_at)) / 60_000);
  return `restarts from its snapshot of ${snapshot_at}, which is ${minutes} min old`;
}

// Saves an agent and closes its deployment. To resume it, run launch.js.
//
//   node pause.js AGENT

import { complain, guard, isConfigured, waitFor } from "./guard.js";

const [agent] = process.argv.slice(2);
if (!(agent && isConfigured)) {
  console.error("export LEASEGUARD_URL and LEASEGUARD_TOKEN, then: node pause.js AGENT");
  process.exit(2);
}

async function pause() {
  const asked = await guard(agent, "POST", "/pause", {}); // The answer comes before the outcome.
  const job = await waitFor(asked, 30, ({ state }) => state !== "pausing" && state !== "closing");
  if (!job) throw new Error(`it is not paused yet, and may still bill: leaseguard why ${agent}`);
  if (job.state === "running") {
    throw new Error(`it is still running: ${job.snapshot_error ?? job.reason}`);
  }
  if (job.state !== "paused") throw new Error(`it is ${job.state}: ${job.reason}`);
  console.log(`${agent} is paused, and resumes from its snapshot of ${job.snapshot_at}`);
}

pause().catch((error) => {
  complain(agent, error);
  process.exitCode = 1;
});

// Deploys an agent, retries a deploy that failed, or resumes a paused agent.
//
//   node launch.js AGENT COMMAND [ARGUMENT...]
//
// COMMAND is your own way to deploy. It gets DSEQ, and the variables for the SDL's `env`.

import { deploy } from "./deploy.js";
import { complain, isConfigured } from "./guard.js";

const [agent, ...command] = process.argv.slice(2);
if (!(command.length > 0 && isConfigured)) {
  console.error("export LEASEGUARD_URL and LEASEGUARD_TOKEN, then: node launch.js AGENT COMMAND");
  process.exit(2);
}

deploy(agent, command).catch((error) => {
  complain(agent, error);
  process.exitCode = 1;
});

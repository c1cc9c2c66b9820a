// A pipe handler that works on many records at once, and answers in any order.
const { createInterface } = require("node:readline");
const { setTimeout: sleep } = require("node:timers/promises");

createInterface({ input: process.stdin }).on("line", async (line) => {
  const { id, value } = JSON.parse(line);
  try {
    await sleep(10); // Stands for a call to some service.
    console.error(`order ${value.order_id} is in`);
    console.log(JSON.stringify({ id, status: "done" }));
  } catch (error) {
    console.log(JSON.stringify({ id, status: "retry", error: error.message }));
  }
});

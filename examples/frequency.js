// The same method as frequency-plugin, through the outside-program protocol: node frequency.js
const fs = require("fs");

const { states, traits } = JSON.parse(fs.readFileSync("input.json", "utf8"));
const logOdds = traits.map((_, j) => {
  const present = states.filter((row) => row[j] === 1).length;
  return Math.log((present + 0.5) / (states.length - present + 0.5));
});
const theta = logOdds.map((value, i) => traits.map((_, j) => (i === j ? value : 0)));
fs.writeFileSync("output.json", JSON.stringify({ theta, converged: true, stop_reason: "closed form" }));

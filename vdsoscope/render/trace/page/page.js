// Starts the flame graph, and ties the table to it.

const flameGraph = byId("stacks") && new FlameGraph(JSON.parse(byId("stacks").textContent));

byId("callers")?.addEventListener("click", ({ target }) => {
  if (target.id === "more") {
    const hidden = byId("callers").querySelectorAll("tr[hidden]");
    hidden.forEach((row) => row.removeAttribute("hidden"));
    hidden[0].querySelector("button")?.focus();
    target.closest("tr").remove();
  } else if (target.matches("button.name")) {
    const row = target.closest("tr");
    flameGraph?.findRow(row.sectionRowIndex, `${target.title} ${row.querySelector(".where").textContent}`.trim());
  }
});

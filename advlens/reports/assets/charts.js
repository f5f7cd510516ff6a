// Draws each figure when it nears the viewport. reports/interactive.py builds the figures.

async function decompress(elementId) {
  const binary = atob(document.getElementById(elementId).textContent);
  const bytes = new Uint8Array(binary.length).map((_, index) => binary.charCodeAt(index));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
}

async function startCharts() {
  const [source, json] = await Promise.all([decompress("plotly-source"), decompress("chart-data")]);
  document.head.append(Object.assign(document.createElement("script"), { textContent: source }));
  const specs = JSON.parse(json);
  const dragmode = matchMedia("(pointer: coarse)").matches ? false : "zoom"; // a finger must scroll the page

  function drawFigure(figure) {
    const hidden = [...figure.querySelectorAll("[aria-pressed=false]")].map((button) => button.dataset.label);
    figure.querySelectorAll(".panel").forEach((panel, index) => {
      const { data, layout } = structuredClone(specs[figure.dataset.chart][index]);
      const traces = data.filter((trace) => !trace.meta.some((label) => hidden.includes(label)));
      const config = { displayModeBar: false, responsive: true, showTips: false, typesetMath: false };
      Plotly.react(panel, traces, { ...layout, dragmode }, config);
    });
  }

  const observer = new IntersectionObserver((entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      observer.unobserve(target);
      drawFigure(target);
    }
  }, { rootMargin: "400px" });
  const figures = document.querySelectorAll("[data-chart]");
  addEventListener("beforeprint", () => figures.forEach(drawFigure));
  for (const figure of figures) {
    observer.observe(figure);
    for (const button of figure.querySelectorAll(".legend button")) {
      button.onclick = () => {
        button.setAttribute("aria-pressed", button.getAttribute("aria-pressed") === "false");
        drawFigure(figure);
      };
    }
  }
}

if (document.getElementById("chart-data")) startCharts();

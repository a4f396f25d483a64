// Says so above each table that does not fit, since many browsers hide their scroll bars.
"use strict";
for (const box of document.querySelectorAll(".scroll")) {
  const notice = Object.assign(document.createElement("p"), { className: "clipped", hidden: true });
  box.before(notice);
  new ResizeObserver(() => {
    const rows = box.querySelectorAll("tbody tr, p").length.toLocaleString("en");
    const ways = [];
    if (box.scrollHeight > box.clientHeight + 1) ways.push(`down for all ${rows} rows`);
    if (box.scrollWidth > box.clientWidth + 1) ways.push("sideways for more columns");
    notice.textContent = `This table is clipped. Scroll it ${ways.join(", and ")}.`;
    notice.hidden = ways.length === 0;
    box.tabIndex = notice.hidden ? -1 : 0;
  }).observe(box);
}

#include <span>

#include "report/html/sections.h"

namespace oddrank::html {
namespace {

constexpr double kPlotWidth = 320;
constexpr double kPlotHeight = 96;
constexpr std::size_t kListedDevices = 8;

// All charts share one scale, so that they can be compared.
struct Scale {
  Nanoseconds first = ~Nanoseconds{0};
  Nanoseconds last = 0;
  std::uint64_t most = 1;

  [[nodiscard]] double x(Nanoseconds time) const {
    return kPlotWidth * static_cast<double>(time - first) / static_cast<double>(std::max<Nanoseconds>(last - first, 1));
  }
  [[nodiscard]] double y(std::uint64_t bytes) const {
    return kPlotHeight * (1 - static_cast<double>(bytes) / static_cast<double>(most));
  }
};

Scale scale_of(const std::vector<MemoryChart>& charts) {
  Scale scale;
  for (const MemoryChart& chart : charts) {
    for (const MemoryChart::Line& line : chart.lines) {
      for (const auto& [time, bytes] : line.points)
        scale = {std::min(scale.first, time), std::max(scale.last, time), std::max(scale.most, bytes)};
    }
  }
  return scale;
}

void add_chart(Markup& page, const MemoryChart& chart, const Scale& scale) {
  page.add(R"(<figure class="{}"><figcaption><b class="ranks">rank {}</b> {}</figcaption>)",
           class_if(chart.is_culprit, "culprit"), chart.rank,
           chart.device ? fmt::format("device {}", *chart.device) : "host");
  page.add(R"(<svg class="chart" width="{0}" viewBox="-1 -18 {0} {1}" role="img" aria-label="Memory over time">)"
           R"(<path class="axis" d="M0 0H{2}M0 {3}H{2}"/><text y="-5">{4}</text><text y="{5}">{6}</text>)"
           R"(<text x="{2}" y="{5}" text-anchor="end">{7}</text>)",
           kPlotWidth + 2, kPlotHeight + 36, kPlotWidth, kPlotHeight, describe_bytes(scale.most), kPlotHeight + 14,
           describe_short_duration(scale.first), describe_short_duration(scale.last));
  for (const MemoryChart::Line& line : chart.lines) {
    page.add(R"(<path class="{}" d="M{:.1f} {})", name_in(kPoolNames, line.pool), scale.x(line.points.front().time),
             static_cast<int>(scale.y(line.points.front().bytes)));
    for (const auto& [time, bytes] : line.points) page.add("H{:.1f}V{:.1f}", scale.x(time), scale.y(bytes));
    page.add(R"(h1"/>)");
  }
  page.add(R"(</svg><p class="legend">)");
  for (const MemoryChart::Line& line : chart.lines) {
    page.add(R"(<span><i class="key {0}"></i> {0}, up to {1}</span>)", name_in(kPoolNames, line.pool),
             describe_bytes(std::ranges::max(line.points, {}, &MemoryChart::Point::bytes).bytes));
  }
  page.add("</p></figure>");
}

void add_peaks(Markup& page, const Report& report) {
  std::vector<std::pair<const DeviceSummary*, const MemorySummary*>> pools;
  for (const DeviceSummary& device : report.devices) {
    for (const MemorySummary& pool : device.memory) pools.emplace_back(&device, &pool);
  }
  if (pools.empty()) return;
  std::ranges::stable_sort(pools, std::greater{}, [](const auto& entry) { return entry.second->peak; });
  page.add(
      R"(<div class="scroll"><table class="plain"><caption>The highest peaks of the whole run</caption><thead><tr><th>rank</th>)"
      "<th>device</th><th>pool</th><th>peak</th><th>most of it from</th></tr></thead><tbody>");
  for (const auto& [device, pool] : std::span(pools).first(std::min(pools.size(), kListedDevices))) {
    page.add("<tr><td>{}</td><td>{}</td><td>{}</td><td>{}</td><td>", device->rank, device->device,
             name_in(kPoolNames, pool->pool), describe_bytes(pool->peak));
    for (const MemorySummary::Holder& holder :
         std::span(pool->live_at_peak).first(pool->live_at_peak.empty() ? 0 : 1)) {
      if (!holder.place.file.empty() || !holder.place.binary.empty())
        page.add("{} ({})", describe_place(report, holder.place), describe_bytes(holder.bytes));
    }
    page.add("</td></tr>");
  }
  page.add("</tbody></table></div>");
}

}  // namespace

void add_memory(Markup& page, const Report& report, const std::vector<MemoryChart>& charts) {
  const Scale scale = scale_of(charts);
  page.add(R"(<div class="tiles">)");
  for (const MemoryChart& chart : charts) add_chart(page, chart, scale);
  page.add("</div>");
  add_peaks(page, report);
}

}  // namespace oddrank::html

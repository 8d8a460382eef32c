#include <cmath>
#include <numbers>

#include "report/html/sections.h"

namespace oddrank::html {
namespace {

constexpr double kBoxWidth = 290;
constexpr double kBoxHeight = 68;
constexpr double kMargin = 8;
constexpr std::size_t kLettersInBox = 38;

struct Point {
  double x;
  double y;
};

// On an ellipse, beginning on the left, so that a cycle is drawn as one.
std::vector<Point> place_nodes(std::size_t count) {
  const auto nodes = static_cast<double>(count);
  std::vector<Point> centres;
  for (std::size_t index = 0; index < count; ++index) {
    const double angle = 2 * std::numbers::pi * static_cast<double>(index) / nodes;
    centres.push_back({-(count > 4 ? 390 : 280) * std::cos(angle), -(count > 6 ? 34 : 27) * nodes * std::sin(angle)});
  }
  const Point corner{std::ranges::min(centres, {}, &Point::x).x, std::ranges::min(centres, {}, &Point::y).y};
  for (Point& centre : centres)
    centre = {centre.x - corner.x + kBoxWidth / 2 + kMargin, centre.y - corner.y + kBoxHeight / 2 + kMargin};
  return centres;
}

// From border to border, and a little to one side, so that two opposite arrows do not cover each other.
void add_arrow(Markup& page, Point from, Point to, bool is_mismatch) {
  const Point way{to.x - from.x, to.y - from.y};
  const double length = std::hypot(way.x, way.y);
  const Point side{-7 * way.y / length, 7 * way.x / length};
  const auto exit_at = [&](double sign) {
    const auto along = [&](double half, double offset, double step) {
      return std::abs(step) < 1 ? 1 : (half + 4 - sign * std::copysign(1.0, step) * offset) / std::abs(step);
    };
    return std::min(along(kBoxWidth / 2, side.x, way.x), along(kBoxHeight / 2, side.y, way.y));
  };
  page.add(R"svg(<path class="arrow {}" d="M{:.0f} {:.0f}L{:.0f} {:.0f}" marker-end="url(#head)"/>)svg",
           class_if(is_mismatch, "mismatch"), from.x + side.x + exit_at(1) * way.x,
           from.y + side.y + exit_at(1) * way.y, to.x + side.x - exit_at(-1) * way.x,
           to.y + side.y - exit_at(-1) * way.y);
}

void add_node(Markup& page, const WaitDiagram::Node& node, Point centre) {
  page.add(
      R"svg(<g class="node {}" transform="translate({:.0f} {:.0f})"><title>{}: {} {}</title><rect width="{}" height="{}" rx="6"/>)svg",
      class_if(node.is_culprit, "culprit"), centre.x - kBoxWidth / 2, centre.y - kBoxHeight / 2, name_ranks(node.ranks),
      node.activity, node.place, kBoxWidth, kBoxHeight);
  page.add(R"(<text class="ranks" x="10" y="21">{}</text><text class="code" x="10" y="40">{}</text>)"
           R"(<text class="quiet" x="10" y="58">{}</text></g>)",
           cut_to(name_ranks(node.ranks), kLettersInBox - 6), cut_to(node.activity, kLettersInBox),
           cut_to(node.place, kLettersInBox));
}

}  // namespace

void add_waits(Markup& page, const WaitDiagram& diagram) {
  const std::vector<Point> centres = place_nodes(diagram.nodes.size());
  page.add(R"(<svg class="waits" width="{0:.0f}" viewBox="0 0 {0:.0f} {1:.0f}" role="img" aria-labelledby="wait-list">)"
           R"(<marker id="head" viewBox="0 0 10 10" refX="9" refY="5" markerWidth="6" markerHeight="6" orient="auto">)"
           R"(<path d="M0 0L10 5L0 10z"/></marker>)",
           std::ranges::max(centres, {}, &Point::x).x + kBoxWidth / 2 + kMargin,
           std::ranges::max(centres, {}, &Point::y).y + kBoxHeight / 2 + kMargin);
  for (const auto& [from, to, is_mismatch] : diagram.edges) {
    if (from != to) add_arrow(page, centres[from], centres[to], is_mismatch);
  }
  for (std::size_t index = 0; index < centres.size(); ++index) add_node(page, diagram.nodes[index], centres[index]);
  page.add(R"(</svg><ul id="wait-list">)");
  for (const auto& [from, to, is_mismatch] : diagram.edges) {
    const WaitDiagram::Node& waiter = diagram.nodes[from];
    page.add("<li>{} {} in <code>{}</code>{} {}</li>", name_ranks(waiter.ranks), agree_with(waiter.ranks, "waits"),
             waiter.activity, is_mismatch ? ", which does not fit the call of" : " for",
             name_ranks(diagram.nodes[to].ranks));
  }
  page.add("</ul>");
  if (diagram.ranks_left_out != 0)
    page.add(R"(<p class="quiet">Waiting ranks that are not drawn: {}.</p>)", diagram.ranks_left_out);
}

}  // namespace oddrank::html

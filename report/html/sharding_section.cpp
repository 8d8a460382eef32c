#include <fmt/ranges.h>

#include <set>
#include "report/html/sections.h"

namespace oddrank::html {
namespace {

constexpr double kWidth = 320;
constexpr double kHeight = 132;
constexpr double kLetterWidth = 7.5;

bool is_one_block(const Sharding::Piece& piece) {
  return std::ranges::all_of(piece.axes,
                             [](const format::Axis& axis) { return axis.offset >= 0 && axis.local_size >= 0; });
}

double end_of(const format::Axis& axis) {
  return static_cast<double>(axis.offset) + static_cast<double>(axis.local_size);
}

std::string name_slice(const Sharding::Piece& piece) {
  std::vector<std::string> parts;
  parts.reserve(piece.axes.size());
  for (const format::Axis& axis : piece.axes) parts.push_back(fmt::format("{}:{:.0f}", axis.offset, end_of(axis)));
  return fmt::format("[{}]", fmt::join(parts, ", "));
}

// One of the two dimensions that are drawn. A tensor with fewer has none here, and fills the picture.
struct Direction {
  std::optional<std::size_t> dimension;
  double extent = 1;

  [[nodiscard]] format::Axis of(const Sharding::Piece& piece) const {
    return dimension && *dimension < piece.axes.size() ? piece.axes[*dimension] : format::Axis{1, 1, 0};
  }
  [[nodiscard]] double share(std::int64_t elements) const { return static_cast<double>(elements) / extent; }
};

// Down and across. The dimensions that anyone splits come first, and all accounts get one scale.
std::array<Direction, 2> choose_directions(const Sharding& sharding) {
  std::vector<double> extents;
  std::set<std::size_t> split;
  for (const Sharding::Account& account : sharding.accounts) {
    for (const Sharding::Piece& piece : account.pieces) {
      extents.resize(std::max(extents.size(), piece.axes.size()), 1);

      for (std::size_t index = 0; const format::Axis& axis : piece.axes) {
        extents[index] = std::max({extents[index], static_cast<double>(axis.size), end_of(axis)});
        if (axis.local_size != axis.size) split.insert(index);
        ++index;
      }
    }
  }
  std::set<std::size_t> drawn;
  for (const bool must_be_split : {true, false}) {
    for (std::size_t index = 0; index < extents.size() && drawn.size() < 2; ++index) {
      if (!must_be_split || split.contains(index)) drawn.insert(index);
    }
  }
  std::array<Direction, 2> directions;
  if (drawn.size() == 2) directions[0] = {*drawn.begin(), extents[*drawn.begin()]};
  if (!drawn.empty()) directions[1] = {*drawn.rbegin(), extents[*drawn.rbegin()]};
  return directions;
}

void add_account(Markup& page, const Sharding::Account& account, const std::array<Direction, 2>& directions) {
  const auto& [down, across] = directions;
  const double height = down.dimension ? kHeight : kHeight / 3;
  const bool is_culprit = std::ranges::all_of(account.pieces, &Sharding::Piece::is_culprit);
  page.add(R"(<figure class="{}"><figcaption><b class="ranks">{}</b> <code>{}</code></figcaption>)",
           class_if(is_culprit, "culprit"), name_ranks(account.ranks), account.description);
  page.add(R"(<svg class="shards" width="{0}" viewBox="-1 -1 {0} {1}" role="img" aria-label="Who holds what">)",
           kWidth + 2, height + 2);
  for (int hue = 0; const Sharding::Piece& piece : account.pieces) {
    if (!is_one_block(piece)) continue;
    const double left = kWidth * across.share(across.of(piece).offset);
    const double top = height * down.share(down.of(piece).offset);
    const double wide = kWidth * across.share(across.of(piece).local_size);
    const double high = height * down.share(down.of(piece).local_size);
    page.add(
        R"(<g class="piece hue{} {}"><title>{}: {}</title><rect x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}"/>)",
        1 + hue++ % 4, class_if(piece.is_culprit, "odd"), name_ranks(piece.ranks), name_slice(piece), left, top, wide,
        high);
    for (const std::string& label :
         {name_ranks(piece.ranks) + " " + name_slice(piece), name_ranks(piece.ranks), fold_ranks(piece.ranks)}) {
      if (high < 14 || kLetterWidth * static_cast<double>(label.size()) > wide) continue;
      page.add(R"(<text x="{:.1f}" y="{:.1f}">{}</text>)", left + wide / 2, top + high / 2 + 4, label);
      break;
    }
    page.add("</g>");
  }
  const Sharding::Piece& any = account.pieces.front();
  page.add(R"(<rect class="whole" width="{:.1f}" height="{:.1f}"/></svg><p class="quiet">)",
           kWidth * across.share(std::max<std::int64_t>(across.of(any).size, 0)),
           height * down.share(std::max<std::int64_t>(down.of(any).size, 0)));
  if (down.dimension) page.add("dimension {} down, ", *down.dimension);
  if (across.dimension) page.add("dimension {} across", *across.dimension);
  if (!std::ranges::all_of(account.pieces, is_one_block)) page.add(". Shards that are not one block are not drawn");
  page.add("</p></figure>");
}

}  // namespace

void add_shardings(Markup& page, const std::vector<Sharding>& shardings) {
  page.add(R"(<div class="tiles">)");
  for (const Sharding& sharding : shardings) {
    page.add(R"(<article class="tensor {}"><h3>{}</h3><div class="tiles">)", class_if(sharding.is_of_finding, "wide"),
             sharding.title);
    const std::array<Direction, 2> directions = choose_directions(sharding);
    for (const Sharding::Account& account : sharding.accounts) add_account(page, account, directions);
    page.add("</div></article>");
  }
  page.add("</div>");
}

}  // namespace oddrank::html

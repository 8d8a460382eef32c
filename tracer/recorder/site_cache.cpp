#include "tracer/recorder/site_cache.h"

#include <algorithm>

namespace oddrank {

const SiteCache::Path& SiteCache::learn(Recorder& recorder, std::uint64_t key, std::vector<Path>& bucket) {
  std::vector<NativeFrame> frames(kMaxNativeFrames);
  frames.resize(unwind(frames));
  std::uint64_t stack_key = 0;
  for (const NativeFrame& frame : frames) stack_key = mix(stack_key, frame.address);

  SiteId site = recorder.find_site(stack_key);
  if (site == 0) {
    std::vector<NativeLocation> locations;
    std::vector<FrameView> views;
    locations.reserve(frames.size());
    views.reserve(frames.size());
    for (const NativeFrame& frame : frames) views.push_back(locations.emplace_back(frame.address).view());
    site = recorder.define_site(stack_key, views);
  }

  constexpr std::size_t kMaxPathsPerBucket = 32;
  if (bucket.size() == kMaxPathsPerBucket) bucket.erase(bucket.begin());
  frames.erase(std::ranges::find(frames, nullptr, &NativeFrame::slot), frames.end());
  frames.shrink_to_fit();
  return bucket.emplace_back(Path{key, site, std::move(frames)});
}

}  // namespace oddrank

#include "engine/tracer.h"

namespace rateio::engine {

// PLACEHOLDER
struct Tracer::State {};
Tracer::Tracer(Engine&) {}
Tracer::~Tracer() = default;

}  // namespace rateio::engine

"""An OpenTelemetry backend that keeps spans and metrics in memory."""

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from cuepool import otel


class Backend:
    def __init__(self):
        self.exporter, self.reader = InMemorySpanExporter(), InMemoryMetricReader()
        self.tracers = TracerProvider(shutdown_on_exit=False)
        self.tracers.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.meters = MeterProvider([self.reader], shutdown_on_exit=False)
        self.span = self.tracers.get_tracer("test").start_as_current_span

    def hooks(self, name=None, **options):
        return otel.hooks(name, **options, tracer_provider=self.tracers, meter_provider=self.meters)

    def spans(self):
        return self.exporter.get_finished_spans()

    def ancestry(self, name):
        """For each span of this name, the names and attempt numbers up to its root."""
        by_id = {span.context.span_id: span for span in self.spans()}

        def line(span):
            own = span.attributes.get("cuepool.attempt", span.name)
            return [own, *(line(by_id[span.parent.span_id]) if span.parent else ())]

        return [line(span) for span in self.spans() if span.name == name]

    def points(self, name):
        if (collected := self.reader.get_metrics_data()) is None:
            return []
        (resource,) = collected.resource_metrics
        metrics = [metric for scope in resource.scope_metrics for metric in scope.metrics]
        return [point for it in metrics if it.name == name for point in it.data.data_points]

    def by(self, label, name, field="value"):
        return {it.attributes[label]: getattr(it, field) for it in self.points(name)}

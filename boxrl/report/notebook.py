"""Answers as a notebook displays them."""

from boxrl.real_answers import as_floats
from boxrl.report.charts import Strip, strip_chart
from boxrl.report.images import as_image, pictures
from boxrl.report.instance import MOST_ROWS, left_out, range_cells
from boxrl.report.markup import Content, fragment, note, table, tag
from boxrl.report.verdict import shown_point, verdict_section
from boxrl.result import Estimate, OutputBounds, Result
from boxrl.wording import interval, tensor_lines


def answer_html(answer: Result | Estimate) -> str:
    point, title = shown_point(answer)
    content: list[Content] = [verdict_section(answer, "h2")]
    if isinstance(answer, Estimate) and answer.refined_extrema is not None:
        extrema = answer.refined_extrema[:MOST_ROWS].tolist()
        content.append(
            table(["output", "estimated"], ([f"Y_{i}", interval(e)] for i, e in enumerate(extrema)))
        )
    if point:
        images = (as_image(as_floats(tensor)) for tensor in point.inputs.values())
        content += [pictures(title, image, None) for image in images if image is not None]
        lines = [*tensor_lines("X", point.inputs, False), *tensor_lines("Y", point.outputs, False)]
        content.append(table([title], ([tag("td", line, class_="words")] for line in lines)))
    return fragment(content)


def bounds_html(answer: OutputBounds) -> str:
    rows = (
        [output.name, strip_chart(Strip(output.certified, output.attained)), *range_cells(output)]
        for output in answer.outputs[:MOST_ROWS]
    )
    listed = table(["output", "", "attained", "certified"], rows)
    return fragment(listed, left_out(len(answer.outputs), "outputs"), note(answer.reason))

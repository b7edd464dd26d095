"""Builds XLSX files in memory."""

import io

import openpyxl


def build_workbook(*sheets):
    """Return an XLSX file with an empty first sheet, then one for each list of rows in `sheets`."""
    workbook = openpyxl.Workbook()
    for rows in sheets:
        worksheet = workbook.create_sheet()
        for row in rows:
            worksheet.append(row)
    file = io.BytesIO()
    workbook.save(file)
    return file.getvalue()
